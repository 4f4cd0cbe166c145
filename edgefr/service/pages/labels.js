// The words and badges by which the console names a decision.
import { html } from "./elements.js";

export const when = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
export const badge = (outcome, text = outcome) => html("span", { class: `badge ${outcome}` }, text);
export const muted = (text) => html("p", { class: "muted" }, text);
export const traveller = ({ id, label, subject, erased }) =>
  [subject, label].filter(Boolean).join(" · ") || `${erased ? "Erased" : "No label"}, ${id.slice(0, 8)}`;

export function headline({ reasons, gallery }) {
  const text = reasons.join(", ").replaceAll("_", " ") || `bona fide, and ${gallery ? "enrolled" : "the same person"}`;
  return text[0].toUpperCase() + text.slice(1);
}
