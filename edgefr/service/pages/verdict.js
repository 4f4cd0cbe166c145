// The form in which an officer records a verdict. It replaces only a review that this officer has been shown.
import { Refused, askJson } from "./api.js";
import { find, html, sleep } from "./elements.js";
import { badge, traveller, when } from "./labels.js";

const TRIES = 3, RETRY_MS = 500;

export class VerdictForm {
  #form = find("#override"); #problem = find("#override .problem");
  #drafts = new Map(); // notes that were typed and not recorded, by decision
  #entry = null; #officer; #onRecorded;
  #known = null; // the review in force when the case was opened, or when a conflict was last shown

  // `officer` is the credential's name. With the full token there is none, and it is typed.
  constructor(officer, onRecorded) {
    [this.#officer, this.#onRecorded] = [officer, onRecorded];
    find("#officer-field").hidden = this.#form.officer.disabled = officer !== null;
    this.#form.note.oninput = () => this.#drafts.set(this.#entry.id, this.#form.note.value);
    this.#form.onsubmit = (event) => (event.preventDefault(), this.#record(event.submitter.value));
  }

  show(entry) {
    const earlier = this.#entry;
    this.#entry = entry;
    if (entry.id !== earlier?.id) {
      this.#form.note.value = this.#drafts.get(entry.id) ?? "";
      this.#problem.textContent = "";
      this.#know(entry.overrides.at(-1));
    } else if (JSON.stringify(entry) === JSON.stringify(earlier)) return;
    find("#whom").textContent = `${traveller(entry)} · lane ${entry.lane} · ${when(entry.time)}`;
    find("#overrides").replaceChildren(...entry.overrides.map((item) =>
      html("li", {}, html("p", {}, badge(item.outcome), html("span", { class: "muted" }, `${item.officer} · ${when(item.time)}`)), item.note)));
  }

  #know(review) {
    this.#known = review?.id ?? null;
    for (const button of this.#form.querySelectorAll("button[value]")) {
      button.textContent = `${review ? "Replace with" : "Record"} ${button.value}`;
    }
  }

  async #record(outcome) {
    const entry = this.#entry, form = this.#form, officer = this.#officer ?? form.officer.value.trim();
    form.inert = true;
    const { recorded, review, problem } = await send(entry.id, { outcome, officer, note: form.note.value.trim(), supersedes: this.#known });
    form.inert = false;
    if (recorded) this.#drafts.delete(entry.id);
    if (this.#entry.id === entry.id) {
      if (review) this.#know(review);
      if (recorded) form.note.value = "";
      this.#problem.textContent = problem ?? "";
    } else if (problem) this.#problem.textContent = `For ${traveller(entry)}: ${problem}`;
    this.#onRecorded();
  }
}

// Sending a verdict again is safe: if the first arrived, the second meets it as a conflict, and is not written.
async function send(id, verdict) {
  for (let attempt = 0; attempt < TRIES; attempt++) {
    try {
      return { recorded: true, review: (await askJson(`v1/decisions/${id}/overrides`, { body: verdict })).overrides.at(-1) };
    } catch (error) {
      const review = error.body?.review;
      if (review && Object.keys(verdict).every((key) => review[key] === verdict[key])) return { recorded: true, review };
      if (review) return { review, problem: `Not recorded: ${review.officer} has recorded ${review.outcome} (“${review.note}”). Read that before you replace it.` };
      if (error instanceof Refused && error.status < 500) return { problem: `Not recorded: ${error.message}` };
      await sleep(RETRY_MS);
    }
  }
  return { problem: "The service did not confirm this verdict. Send it again: it cannot be recorded twice." };
}
