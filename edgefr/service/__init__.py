"""`edgefr serve`: the runtime over HTTP, with a traveller's page and an officer's console."""
