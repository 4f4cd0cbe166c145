// The console's list. A row stays where it is, also once it is reviewed, until the officer searches again.
import { askJson } from "./api.js";
import { find, html } from "./elements.js";
import { badge, headline, traveller, when } from "./labels.js";

const PAGE = 50, TYPING_MS = 250;

export class DecisionList {
  #rows = new Map(); // by id: the entry, and its element
  #query = ""; #round = 0; #more = false; #stale = true; #current = null; #onSelect;

  constructor(lanes, onSelect) {
    const form = find("#search"), scroller = find("#rows");
    let typing;
    this.#onSelect = onSelect;
    form.lane.append(...lanes.map((name) => html("option", {}, name)));
    form.onsubmit = (event) => event.preventDefault();
    form.oninput = ({ target }) => {
      if (target === form.q && form.q.value && form.show.value === "waiting") form.show.value = ""; // a search is of everything
      clearTimeout(typing);
      typing = setTimeout(() => this.#search().catch(() => {}), TYPING_MS); // `update` tries again
    };
    find("#older").onclick = () => this.#loadOlder().catch(() => (find("#end").textContent = "They could not be loaded."));
    find("#newer").onclick = () => scroller.scrollTo(0, 0);
    scroller.onscroll = () => scroller.scrollTop < 1 && (find("#newer").hidden = true);
  }

  // Takes the decisions that have changed, and adds any new ones that fit the search.
  async update(changed) {
    if (this.#stale) return this.#search();
    for (const entry of changed) if (this.#rows.has(entry.id)) this.#fill(entry);
    const newest = this.#numbers().at(-1) ?? 0, round = this.#round, fresh = [];
    if (!changed.some((entry) => entry.number > newest)) return;
    for (let page; !page || (page.length === PAGE && page.at(-1).number > newest); ) {
      page = await this.#page(page?.at(-1).number);
      fresh.push(...page.filter((entry) => entry.number > newest));
    }
    if (round === this.#round && fresh.length) this.#prepend(fresh);
  }

  #numbers() {
    return [...this.#rows.values()].map(({ entry }) => entry.number).sort((first, second) => first - second);
  }

  #page(before) {
    return askJson(`v1/decisions?${this.#query}&limit=${PAGE}${before ? `&before=${before}` : ""}`, { timeout: 20_000 });
  }

  async #search() {
    const { q, show, lane, since, until } = Object.fromEntries(new FormData(find("#search")));
    const utc = (time) => time && new Date(time).toISOString(), round = ++this.#round;
    const fields = { q, lane, since: utc(since), until: utc(until), [show]: show && true };
    [this.#query, this.#stale] = [new URLSearchParams(Object.entries(fields).filter(([, value]) => value)), true];
    const page = await this.#page();
    if (round !== this.#round) return;
    this.#stale = false;
    this.#rows.clear();
    find("#decisions").replaceChildren();
    find("#rows").scrollTo(0, 0);
    this.#append(page);
  }

  async #loadOlder() {
    const round = this.#round, page = await this.#page(this.#numbers()[0]);
    if (round === this.#round) this.#append(page);
  }

  #append(page) {
    find("#decisions").append(...page.map((entry) => this.#fill(entry)));
    this.#more = page.length === PAGE;
    this.#settle();
  }

  #prepend(entries) {
    const list = find("#decisions"), height = this.#rows.size && list.offsetHeight;
    list.prepend(...entries.map((entry) => this.#fill(entry)));
    this.#settle();
    if (!height) return;
    find("#rows").scrollTop += list.offsetHeight - height;
    find("#newer").hidden = false;
  }

  #settle() {
    find("#older").hidden = !this.#more;
    find("#end").textContent = this.#more ? "" : this.#rows.size ? "That is all." : "Nothing to show.";
    if (this.#current === null) find("#decisions button")?.click();
  }

  #fill(entry) {
    const item = this.#rows.get(entry.id)?.item ?? html("li", {}, html("button"));
    const button = item.firstChild, reviewed = entry.overrides.length > 0;
    this.#rows.set(entry.id, { entry, item });
    button.setAttribute("aria-current", entry.id === this.#current);
    button.onclick = () => this.#select(entry);
    button.replaceChildren(html("b", {}, traveller(entry)), badge(entry.final_outcome, `${reviewed ? "✓ " : ""}${entry.final_outcome}`),
      html("span", { class: "muted" }, `${headline(entry)} · ${entry.lane} · ${when(entry.time)}`));
    return item;
  }

  #select(entry) {
    this.#current = entry.id;
    for (const [id, { item }] of this.#rows) item.firstChild.setAttribute("aria-current", id === entry.id);
    this.#onSelect(entry);
  }
}
