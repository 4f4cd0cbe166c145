"""What an integrator runs beside the gate: evaluation, device checks, quantising, recording and the demo."""
