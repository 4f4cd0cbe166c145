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

const PROOFS = {
  scene: "The known room was in its place behind the traveller.",
  movement: "The face moved while the room stayed still.",
  head_turn: "The traveller turned their head.",
  not_checked: "This gate does not check for pictures that fill the view.",
};

// What showed that a person stood at the gate, and not a picture that filled the view.
export function presence({ presence: proof, reasons }) {
  if (reasons.includes("scene_hidden")) return "The room was not to be seen behind the traveller, as when a picture fills the view or the camera was moved.";
  if (reasons.includes("no_movement")) return "The traveller did not move enough to be told from a photo.";
  return PROOFS[proof] ?? "";
}
