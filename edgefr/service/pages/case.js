// The decision that an officer has open: its pictures, scores and explanation.
import { ask, askJson } from "./api.js";
import { find, html } from "./elements.js";
import { headline, muted, presence, traveller, when } from "./labels.js";
import { gauge, heatPlots, suspicionMap, whereMap } from "./plots.js";

const PICTURES = {
  reference: "Reference",
  presented: "Presented",
  other: "The other person",
  scene: "Whole frame",
  empty_scene: "What should be behind them",
};
const UNEXPLAINED = {
  queued: "The explanation is being made.",
  skipped: "The explanation was skipped, because the gate was busy.",
  failed: "The explanation failed.",
  lost: "The explanation was lost when the service stopped.",
};
const ORDER = ["First person", "Second person"];
let shown = "", pictured = null, addresses = [];

// Older records do not say whether their rate is only a bound, so it is not shown for them.
function falseMatchRate({ fmr, fmr_is_bound: bound }) {
  if (fmr === null || bound === undefined) return "";
  return ` · FMR ${bound ? "< " : ""}${Number((100 * fmr).toPrecision(3))}%`;
}

function scores(entry) {
  const { match_score: match, attack_score: attack, match_threshold: threshold, people = [] } = entry;
  const matches = people.length
    ? people.map((person, index) => [`${ORDER[index]}'s match`, person.match_score])
    : [[`Match: high is the same person${falseMatchRate(entry)}`, match]];
  return [
    ...matches.map(([title, score]) => gauge(title, score, threshold, score >= threshold)),
    gauge("Attack: high is a photo or a screen", attack, entry.attack_threshold, attack < entry.attack_threshold),
  ];
}

// The entries that a search found most like the traveller. The scores and the explanation are about the first.
function showCandidates({ gallery, gallery_size: size, candidates = [], erased }) {
  find("#searched").hidden = !gallery;
  if (!gallery) return;
  find("#searched h3").textContent = `Search of ${size.toLocaleString()} enrolled in ${gallery}`;
  const rows = candidates.map(({ subject, score }) => html("li", {}, html("b", {}, score.toFixed(2)), " ", subject));
  find("#candidates").replaceChildren(rows.length ? html("ol", {}, ...rows) : muted(erased ? "The candidates were erased." : "No candidates."));
}

export function hidePictures(note = "") {
  pictured = null;
  addresses.splice(0).forEach(URL.revokeObjectURL);
  find("#evidence").replaceChildren(muted(note));
  find("#where").replaceChildren();
}

function pictureNote({ pictures, evidence, erased }) {
  if (erased) return `Erased on ${when(erased)}.`;
  if (evidence && 1000 * evidence.expires > Date.now()) return `Kept until ${when(1000 * evidence.expires)}.`;
  return pictures.length ? "Held in memory until this case is reviewed." : "No pictures are held.";
}

async function showPictures(entry) {
  const { id, pictures, people = [] } = entry, key = JSON.stringify([id, pictures, pictureNote(entry), entry.explanation_status]);
  if (pictured?.key === key) return;
  hidePictures();
  const own = (pictured = { key }), place = (name) => people.findIndex((person) => person.picture === name);
  const names = ["reference", ...(people.length ? people.map((person) => person.picture) : ["presented"]), "scene", "empty_scene"];
  const fetched = await Promise.allSettled(names.filter((name) => pictures.includes(name)).map(async (name) =>
    [name, await (await ask(`v1/decisions/${id}/evidence/${name}`)).blob()]));
  if (pictured !== own) return; // never one traveller's face under another's decision
  const figures = fetched.filter(({ value }) => value).map(({ value: [name, blob] }) => {
    const person = people[place(name)], title = person ? ORDER[place(name)] : PICTURES[name];
    addresses.push(URL.createObjectURL(blob));
    return html("figure", {}, html("img", { src: addresses.at(-1), alt: title, "data-name": name }),
      html("figcaption", {}, title, person && html("b", {}, ` ${person.match_score.toFixed(2)}`)));
  });
  const unread = figures.length < fetched.length ? "Some pictures could not be read. " : "";
  find("#evidence").replaceChildren(...figures, muted(unread + pictureNote(entry)));
  await (entry.explanation?.pixel_map ? showSuspicion(entry, own) : offerWhere(entry, own));
}

// The attack model's map, over the picture that it judged.
async function showSuspicion({ id, pictures, explanation }, own) {
  const load = async () => createImageBitmap(await (await ask(`v1/decisions/${id}/evidence/pad_view`)).blob());
  const view = pictures.includes("pad_view") ? await load().catch(() => null) : null;
  if (pictured === own) find("#where").replaceChildren(suspicionMap(explanation.pixel_map, view));
}

async function offerWhere({ id, pictures, explanation }, own) {
  const where = find("#where"), face = find('#evidence [data-name="presented"]');
  const show = async ({ regions }) => {
    await face?.decode().catch(() => {});
    if (pictured === own) where.replaceChildren(...regions.map((region) => whereMap(region, face)), muted("Blue: alike there. Orange: different there."));
  };
  if (explanation?.regions?.length) return show(explanation);
  if (!face || !pictures.includes("reference") || explanation?.kind === "attack") return;
  where.replaceChildren(html("button", {}, "Show where on the face"));
  where.firstChild.onclick = async () => {
    where.replaceChildren(muted("The map is being made."));
    try {
      await show(await askJson(`v1/decisions/${id}/where`, { timeout: 120_000 }));
    } catch (error) {
      if (pictured === own) where.replaceChildren(muted(`There is no map: ${error.message}`));
    }
  };
}

export function showCase(entry) {
  showPictures(entry);
  if (shown === (shown = JSON.stringify(entry))) return;
  const { explanation, outcome } = entry;
  find("main").hidden = !(find("#empty").hidden = true);
  Object.assign(find("#outcome"), { className: `badge ${outcome}`, textContent: outcome });
  find("#headline").textContent = headline(entry);
  const frames = `${entry.frames_used} of ${entry.frames_seen} frames`;
  find("#about").textContent = [traveller(entry), `lane ${entry.lane}`, when(entry.time), frames, `pack ${entry.pack}`, entry.id].join(" · ");
  showCandidates(entry);
  find("#scores").replaceChildren(...scores(entry));
  find("#presence").textContent = presence(entry);
  find("#why").replaceChildren(...(explanation
    ? [html("p", {}, explanation.summary), ...explanation.notes.map(muted), heatPlots(explanation)]
    : [muted(entry.error ?? UNEXPLAINED[entry.explanation_status] ?? "This decision was not explained.")]));
}
