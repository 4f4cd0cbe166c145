// The traveller's page. Its credential is in the address after the #, which a browser never sends.
// It draws on its own clock from what it last heard, so no request that hangs can leave something untrue on the screen.
import { find, sleep } from "./elements.js";
import { Webcam } from "./webcam.js";

const MOODS = { proceed: "go", wait_for_officer: "wait", follow_officer: "wait", try_again: "again", keep_looking: "good" };
const FRAME_MS = 33, PICTURE_MS = 66, POLL_MS = 100, RETRY_MS = 1000, TIMEOUT_MS = 3000;
const SILENCE_MS = 2500; // after which the service or its camera is taken to have stopped
const [video, picture, box] = ["#webcam", "#picture", "#box"].map(find);
const pageName = crypto.getRandomValues(new Uint32Array(4)).join("-");
const now = () => performance.now();
let look = null, webcam = null, refused = false;
let state = null, askedAt = -Infinity, pictureAt = -Infinity, showing = null;

async function ask(path, options = {}) {
  const headers = { Authorization: `Bearer ${location.hash.slice(1)}` };
  const answer = await fetch(`kiosk/${path}`, { ...options, headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  refused = answer.status === 401;
  if (!answer.ok) throw new Error(answer.statusText);
  return answer;
}

async function loadLook() {
  const found = await (await ask("look")).json();
  const { rotate, mirror, frozen } = found.webcam, [red, green, blue] = found.colour.match(/\w\w/g).map((hex) => parseInt(hex, 16));
  if (found.logo) Object.assign(find("#logo"), { src: URL.createObjectURL(await (await ask("logo")).blob()), hidden: false });
  [document.documentElement.lang, document.title] = [found.words.language, found.words.title];
  document.body.style.setProperty("--site", found.colour);
  document.body.classList.toggle("light", 0.3 * red + 0.59 * green + 0.11 * blue > 140);
  video.style.setProperty("--turn", `${rotate}deg`);
  video.style.setProperty("--flip", mirror ? 1 : -1);
  video.classList.toggle("sideways", rotate % 180 !== 0);
  webcam ??= new Webcam(video, frozen);
  look = found;
}

// The hint that says why the page is out of service, or null.
function fault() {
  if (now() - askedAt > SILENCE_MS) return "service_hint";
  if (state.status === "elsewhere") return "elsewhere_hint";
  if (!state.camera && !webcam.works) return "webcam_hint";
  return state.status !== "ready" || (state.camera && now() - pictureAt > SILENCE_MS) ? "service_hint" : null;
}

// A result that has a time limit is shown once. It does not come back after a fault, or after a reload.
function onceOnly(transaction) {
  const key = transaction && transaction.seconds_left !== null ? `${transaction.id} ${transaction.prompt_code}` : null;
  if (key && now() < askedAt + 1000 * transaction.seconds_left && (key === showing || key !== sessionStorage.shown)) {
    showing = sessionStorage.shown = key;
    return transaction;
  }
  showing = null;
  return key ? null : transaction;
}

function say(mood, text, hint = "", result = false) {
  document.body.dataset.mood = mood;
  document.body.classList.toggle("result", result);
  for (const [element, wanted] of [[find("#prompt"), text], [find("#hint"), hint]]) {
    if (element.textContent !== wanted) element.textContent = wanted;
  }
}

// Takes fractions of the upright picture, which is shown mirrored.
function place(element, [left, top, width, height]) {
  for (const [side, share] of Object.entries({ right: left, top, width, height })) element.style[side] = `${100 * share}%`;
}

function showZone({ box: [left, top, right, bottom], min_face }) {
  const webcamShape = (video.videoWidth / video.videoHeight) ** (video.classList.contains("sideways") ? -1 : 1);
  const shape = state.camera ? picture.naturalWidth / picture.naturalHeight : webcamShape;
  if (shape) find("#mirror").style.setProperty("--shape", shape);
  place(find("#zone"), [left, top, right - left, bottom - top]);
  find("#smallest").style.width = `${100 * min_face}cqmin`;
}

function draw() {
  if (!look) return say("closed", "Out of service", refused ? "Open this page from the officer's console." : "", true);
  const { words } = look, hint = fault(), transaction = onceOnly(hint ? null : state.transaction);
  if (hint) return say("closed", words.out_of_service, words[hint], true);
  showZone(state.zone);
  picture.hidden = !state.camera;
  box.hidden = !transaction?.box;
  if (!box.hidden) place(box, transaction.box);
  if (!transaction) return say("idle", words.welcome, words.welcome_hint);
  const { prompt_code: code, ended } = transaction;
  say(MOODS[code] ?? "adjust", words[code], ended ? "" : words.frame_hint, ended);
}

async function followService() {
  for (let lookIsCurrent = false; ; ) {
    const start = now();
    try {
      if (!lookIsCurrent) await loadLook();
      lookIsCurrent = true;
      // Frames leave the browser only while a transaction wants them.
      const sending = state?.transaction && !state.transaction.ended && !state.camera && webcam.works;
      const answer = sending
        ? ask(`frames/${state.transaction.id}?page=${pageName}`, { method: "POST", body: webcam.jpeg() })
        : ask(`state?page=${pageName}&webcam=${webcam.failed ? "down" : "ok"}`);
      [state, askedAt] = [await (await answer).json(), start];
      webcam.wanted = !state.camera && state.status !== "elsewhere";
      draw();
      await sleep(start + (sending ? FRAME_MS : POLL_MS) - now());
    } catch {
      [state, askedAt, lookIsCurrent] = [null, -Infinity, false]; // the service may come back with other settings
      await sleep(RETRY_MS);
    }
  }
}

async function followCamera() {
  for (;;) {
    const start = now(), previous = picture.src;
    try {
      if (state?.camera && state.status === "ready") {
        picture.src = URL.createObjectURL(await (await ask("picture")).blob());
        URL.revokeObjectURL(previous);
        await picture.decode();
        pictureAt = start;
      }
    } catch {
      pictureAt = -Infinity;
    }
    await sleep(start + PICTURE_MS - now());
  }
}

addEventListener("pagehide", () => ask(`state?page=${pageName}`, { method: "DELETE", keepalive: true }).catch(() => {}));
addEventListener("hashchange", () => location.reload());
setInterval(draw, POLL_MS);
followService();
followCamera();
