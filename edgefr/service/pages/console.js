// The officer's console. The token stays in this tab, and is never a cookie, so no other page can use it.
import { html } from "./elements.js";
import { gauge, heatPlots } from "./plots.js";

const PAGE = 50, LONGEST = 500, POLL_MS = 2000;
const PICTURES = { reference: "Reference", presented: "Presented", scene: "Whole frame" };
const UNEXPLAINED = {
  queued: "The explanation is being made.",
  skipped: "The explanation was skipped, because the gate was busy.",
  failed: "The explanation failed.",
  lost: "The explanation was lost when the service stopped.",
};
const find = (selector) => document.querySelector(selector);
const when = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
const badge = (outcome, text = outcome) => html("span", { class: `badge ${outcome}` }, text);
let selected = null, entries = [], limit = PAGE, listed = "", pictures = [];

async function ask(path, body) {
  const headers = sessionStorage.token ? { Authorization: `Bearer ${sessionStorage.token}` } : {};
  const posting = body && { method: "POST", body: JSON.stringify(body), headers: { ...headers, "Content-Type": "application/json" } };
  const answer = await fetch(path, posting ?? { headers });
  if (answer.status === 401) throw new Error("That token is not this service's.");
  if (!answer.ok) throw new Error((await answer.json()).detail);
  return answer;
}

function headline({ reasons }) {
  const text = reasons.join(", ").replaceAll("_", " ") || "bona fide, and the same person";
  return text[0].toUpperCase() + text.slice(1);
}

function showList() {
  const focused = find("#decisions").contains(document.activeElement);
  find("#decisions").replaceChildren(...entries.map((entry) => {
    const last = entry.overrides.at(-1);
    const details = [when(entry.time), last && `officer: ${last.outcome}`, entry.label].filter(Boolean).join(" · ");
    const button = html("button", { "aria-current": entry.id === selected?.id },
      html("b", {}, headline(entry)), badge(entry.outcome), html("span", { class: "muted" }, details));
    button.onclick = () => select(entry);
    return html("li", {}, button);
  }));
  if (focused) find('#decisions [aria-current="true"]')?.focus();
  find("#older").hidden = entries.length < limit || limit >= LONGEST;
}

async function showEvidence({ id, evidence }) {
  const note = (text) => html("p", { class: "muted" }, text);
  pictures.splice(0).forEach(URL.revokeObjectURL);
  find("#evidence").replaceChildren(evidence ? "" : note("No pictures were kept."));
  if (!evidence) return;
  const fetched = await Promise.allSettled(Object.keys(evidence.sha256).map(async (name) =>
    [name, await (await ask(`v1/decisions/${id}/evidence/${name}`)).blob()]));
  if (selected.id !== id) return; // never one traveller's face under another's decision
  const figures = fetched.filter(({ value }) => value).map(({ value: [name, blob] }) => {
    pictures.push(URL.createObjectURL(blob));
    return html("figure", {}, html("img", { src: pictures.at(-1), alt: PICTURES[name] }), html("figcaption", {}, PICTURES[name]));
  });
  const expires = 1000 * evidence.expires, missing = figures.length < fetched.length ? "Some pictures could not be read. " : "";
  find("#evidence").replaceChildren(...figures, note(`${expires < Date.now() ? "Deleted on" : `${missing}Kept until`} ${when(expires)}.`));
}

// Older records do not say whether their rate is only a bound, so it is not shown for them.
function falseMatchRate({ fmr, fmr_is_bound: bound }) {
  if (fmr === null || bound === undefined) return "";
  return ` · FMR ${bound ? "< " : ""}${Number((100 * fmr).toPrecision(3))}%`;
}

function showDecision(entry) {
  const { match_score: match, attack_score: attack, explanation } = entry;
  Object.assign(find("#outcome"), { className: `badge ${entry.outcome}`, textContent: entry.outcome });
  find("#headline").textContent = headline(entry);
  const about = [when(entry.time), entry.label, `${entry.frames_used} of ${entry.frames_seen} frames`, `pack ${entry.pack}`, entry.id];
  find("#about").textContent = about.filter(Boolean).join(" · ");
  find("#scores").replaceChildren(
    gauge(`Match: high is the same person${falseMatchRate(entry)}`, match, entry.match_threshold, match >= entry.match_threshold),
    gauge("Attack: high is a photo or a screen", attack, entry.attack_threshold, attack < entry.attack_threshold));
  find("#why").replaceChildren(...(explanation
    ? [...[explanation.summary, ...explanation.notes].map((text) => html("p", {}, text)), heatPlots(explanation)]
    : [html("p", { class: "muted" }, entry.error ?? UNEXPLAINED[entry.explanation_status] ?? "This decision was not explained.")]));
  find("#overrides").replaceChildren(...entry.overrides.map((item) =>
    html("li", {}, html("p", {}, badge(item.outcome), html("span", { class: "muted" }, `${item.officer} · ${when(item.time)}`)), item.note)));
}

function select(entry) {
  const other = entry.id !== selected?.id;
  selected = entry;
  find("main").hidden = !(find("#empty").hidden = true);
  showList();
  showDecision(entry);
  if (!other) return;
  find("#override").note.value = find("#override .problem").textContent = "";
  showEvidence(entry);
}

async function refresh() {
  const health = (kind, text) => Object.assign(find("#health"), { className: `badge ${kind}`, textContent: text });
  try {
    const text = await (await ask(`v1/decisions?flagged=${find("#flagged").checked}&limit=${limit}`)).text();
    if (text !== listed) {
      entries = JSON.parse((listed = text));
      // A new decision never takes the place of the one that an officer is reading.
      const shown = selected ? (entries.find((entry) => entry.id === selected.id) ?? selected) : entries[0];
      shown ? select(shown) : showList();
    }
    const { problems } = await (await fetch("healthz")).json();
    problems.length ? health("error", `Fault: ${problems.join(", ")}`) : health("accept", "Gate is running");
  } catch (error) {
    health("error", error.name === "Error" ? error.message : "No connection to the service");
  }
}

async function recordOverride(event) {
  event.preventDefault();
  const form = event.target, problem = form.querySelector(".problem"), { id } = selected;
  const override = { outcome: event.submitter.value, officer: form.officer.value, note: form.note.value };
  form.inert = true;
  try {
    const entry = await (await ask(`v1/decisions/${id}/overrides`, override)).json();
    if (selected.id === id) select(entry);
    form.note.value = problem.textContent = "";
    refresh();
  } catch (error) {
    problem.textContent = `Not recorded: ${error.message}`;
  }
  form.inert = false;
}

async function start() {
  find("#flagged").onchange = refresh;
  find("#older").onclick = () => refresh((limit += PAGE));
  find("#override").onsubmit = recordOverride;
  find("#sign-out").onclick = () => location.reload(sessionStorage.clear());
  setInterval(refresh, POLL_MS);
  refresh();
  find("#kiosk").href = `kiosk#${(await (await ask("v1/credentials")).json()).kiosk}`;
}

// A browser cannot add a header when it navigates, so it gets the sign-in form, which fetches the console.
async function signIn(token) {
  sessionStorage.token = token;
  try {
    document.body = new DOMParser().parseFromString(await (await ask("console")).text(), "text/html").body;
    start();
  } catch (error) {
    sessionStorage.clear();
    find(".problem").textContent = error.message;
  }
}

if (find("#sign-in")) {
  find("#sign-in").onsubmit = (event) => (event.preventDefault(), signIn(event.target.token.value.trim()));
  if (sessionStorage.token) signIn(sessionStorage.token);
} else {
  start();
}
