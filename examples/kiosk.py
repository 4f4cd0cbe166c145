"""A kiosk: `python kiosk.py CAMERA [PACK]`. The passport reader writes each portrait's path to standard input."""

import sys

import edgefr

source, pack = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else "standard"
with edgefr.Verifier(pack=pack, log="audit") as verifier, edgefr.Camera(source) as camera:
    for line in sys.stdin:
        try:
            reference = verifier.enroll(line.strip())  # a photo, or the chip's data group 2
        except edgefr.InputError as error:
            print(f"Please present your document again ({error})", flush=True)
            continue
        decision = verifier.verify(reference, camera, on_step=lambda step: print(step.prompt, flush=True))
        if decision.accepted:
            print("gate: open", flush=True)
        else:
            print(f"gate: closed; for the officer: {decision.outcome}, decision {decision.id}", flush=True)
