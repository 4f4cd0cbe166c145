// The traveller's page. Its credential is in the address after the #, which a browser never sends.
const [video, picture, box, prompt, hint] = ["webcam", "picture", "box", "prompt", "hint"].map((id) => document.getElementById(id));
const MOODS = { proceed: "go", wait_for_officer: "wait", try_again: "again", keep_looking: "good" };
const FRAME_MS = 33, POLL_MS = 100, RETRY_MS = 1000, LONG_SIDE = 1280;
const canvas = document.createElement("canvas");
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function ask(path, options = {}) {
  const headers = { Authorization: `Bearer ${location.hash.slice(1)}` };
  const answer = await fetch(`kiosk/${path}`, { ...options, headers, signal: AbortSignal.timeout(5000) });
  if (!answer.ok) throw new Error(answer.status === 401 ? "Open this page from the officer's console." : "");
  return answer;
}

function say(mood, text, detail = "") {
  document.body.dataset.mood = mood;
  if (prompt.textContent !== text) prompt.textContent = text;
  hint.textContent = detail;
}

// Takes fractions of the picture, which is shown mirrored.
function place(element, [left, top, width, height]) {
  for (const [side, share] of Object.entries({ right: left, top, width, height })) element.style[side] = `${100 * share}%`;
}

function showZone({ box: [left, top, right, bottom], min_face }) {
  place(document.getElementById("zone"), [left, top, right - left, bottom - top]);
  document.getElementById("smallest").style.width = `${100 * min_face}cqmin`;
}

function show({ camera, zone, transaction }) {
  const shape = camera ? picture.naturalWidth / picture.naturalHeight : video.videoWidth / video.videoHeight;
  if (shape) document.getElementById("mirror").style.setProperty("--shape", shape);
  showZone(zone);
  box.hidden = !transaction?.box;
  if (!transaction) return say("idle", "Welcome", "Present your document to begin");
  say(MOODS[transaction.prompt_code] ?? "adjust", transaction.prompt, transaction.ended ? "" : "Keep your face inside the frame");
  if (!box.hidden) place(box, transaction.box);
}

async function openWebcam() {
  if (video.srcObject?.active) return;
  try {
    video.srcObject = await navigator.mediaDevices.getUserMedia({ video: { width: 640, height: 480, facingMode: "user" } });
    await video.play();
  } catch {
    throw new Error("The browser has no camera, or may not use it.");
  }
}

function webcamFrame() {
  const scale = Math.min(1, LONG_SIDE / Math.max(video.videoWidth, video.videoHeight));
  [canvas.width, canvas.height] = [video.videoWidth * scale, video.videoHeight * scale];
  canvas.getContext("2d").drawImage(video, 0, 0, canvas.width, canvas.height);
  // Not toBlob, which waits for the browser to be idle.
  const text = atob(canvas.toDataURL("image/jpeg", 0.95).split(",")[1]);
  return Uint8Array.from(text, (letter) => letter.charCodeAt(0));
}

async function showCamera() {
  const previous = picture.src;
  picture.src = URL.createObjectURL(await (await ask("picture")).blob());
  await picture.decode();
  URL.revokeObjectURL(previous);
}

for (let state = null; ; ) {
  const start = performance.now();
  try {
    // Frames leave the browser only while a transaction wants them.
    const sending = state && !state.camera && state.transaction && !state.transaction.ended;
    const answer = sending ? ask(`frames/${state.transaction.id}`, { method: "POST", body: webcamFrame() }) : ask("state");
    state = await (await answer).json();
    picture.hidden = !state.camera;
    await (state.camera ? showCamera() : openWebcam());
    show(state);
    await sleep(start + (sending ? FRAME_MS : state.camera ? 2 * FRAME_MS : POLL_MS) - performance.now());
  } catch (error) {
    state = null;
    box.hidden = picture.hidden = true;
    say("wait", "Please wait for an officer", error.name === "Error" ? error.message : "");
    await sleep(RETRY_MS);
  }
}
