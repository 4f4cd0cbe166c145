// The officer's console: signing in, and the loop that keeps the list, the open case and the lanes' health true.
import { Refused, ask, askJson } from "./api.js";
import { hidePictures, showCase } from "./case.js";
import { find, html, sleep } from "./elements.js";
import { badge } from "./labels.js";
import { DecisionList } from "./list.js";
import { VerdictForm } from "./verdict.js";

const POLL_MS = 1000, COUNTED = 1000;
let selected = null, verdict = null, wake = () => {};

function open(entry) {
  selected = entry.id;
  showCase(entry);
  verdict.show(entry);
}

function showHealth(...badges) {
  const text = badges.map((item) => item.textContent).join("");
  if (find("#health").textContent !== text) find("#health").replaceChildren(...badges); // a screen reader tells each change
}

function showChanges({ lanes, waiting }) {
  const named = (lane) => (Object.keys(lanes).length > 1 ? lane : "Gate");
  showHealth(...Object.entries(lanes).map(([lane, problems]) =>
    problems.length ? badge("error", `${named(lane)}: ${problems.join(", ")} fault`) : badge("accept", `${named(lane)} is running`)));
  if (waiting !== null) find("#waiting").textContent = waiting ? `${waiting}${waiting < COUNTED ? "" : " or more"} waiting` : "";
}

function signOut() {
  sessionStorage.clear();
  location.reload();
}

async function follow(list) {
  for (let number = null; ; ) {
    try {
      const changes = await askJson(number === null ? "v1/changes" : `v1/changes?after=${number}`);
      await list.update(changes.decisions);
      showChanges(changes);
      number = changes.number;
      // Pictures expire without any record of it.
      const entry = selected && (await askJson(`v1/decisions/${selected}`));
      if (entry && entry.id === selected) open(entry);
    } catch (error) {
      if (error.status === 401) return signOut();
      showHealth(badge("error", error instanceof Refused ? error.message : "No connection to the service"));
      hidePictures("Pictures are hidden until the service answers.");
    }
    await Promise.race([sleep(POLL_MS), new Promise((resolve) => (wake = resolve))]);
  }
}

async function start({ officer, lanes }) {
  find("#officer").textContent = officer ?? "";
  find("#sign-out").onclick = signOut;
  verdict = new VerdictForm(officer, () => wake());
  follow(new DecisionList(lanes, open));
  if (officer !== null) return; // a page's credential can feed a transaction, so no officer gets one
  const links = Object.entries((await askJson("v1/credentials")).lanes).map(([lane, credential]) =>
    html("a", { href: `kiosk#${credential}`, target: "_blank", rel: "noopener" }, lanes.length > 1 ? `Page of ${lane}` : "Traveller's page"));
  links[0].id = "kiosk";
  find("#kiosks").replaceChildren(...links);
}

// A browser cannot add a header when it navigates, so it gets the sign-in form, which fetches the console.
async function signIn(token) {
  sessionStorage.token = token;
  try {
    const [page, session] = [await (await ask("console")).text(), await askJson("v1/session")];
    document.body = new DOMParser().parseFromString(page, "text/html").body;
    start(session);
  } catch (error) {
    sessionStorage.clear();
    find(".problem").textContent = error instanceof Refused ? error.message : "No connection to the service";
  }
}

if (find("#sign-in")) {
  find("#sign-in").onsubmit = (event) => (event.preventDefault(), signIn(event.target.token.value.trim()));
  if (sessionStorage.token) signIn(sessionStorage.token);
} else {
  start(await askJson("v1/session"));
}
