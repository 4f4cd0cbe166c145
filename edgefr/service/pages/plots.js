// A decision's scores and heat plots. As in every plot of edgefr's, what speaks for the traveller is blue and
// points down, and what speaks against them is orange and points up.
import { html, svg } from "./elements.js";

const WIDTH = 420, HEIGHT = 140, LEFT = 38;
const MEANINGS = { match: ["alike", "different"], attack: ["live", "like an attack"] };
const BLUE = [42, 111, 176], ORANGE = [217, 115, 26];
const percent = (share) => `${Math.round(100 * share)}%`;
const figure = (caption, drawing, attributes = {}) => html("figure", attributes, html("figcaption", {}, caption), drawing);

export function gauge(title, score, threshold, passes) {
  const x = (value) => 300 * Math.min(Math.max(value, 0), 1), at = x(threshold);
  const drawing = svg("svg", { viewBox: "0 0 300 34", role: "img", "aria-label": title },
    svg("rect", { class: "track", y: 5, width: 300, height: 10, rx: 5 }),
    svg("rect", { class: passes ? "for" : "against", y: 5, width: score === null ? 0 : Math.max(x(score), 4), height: 10, rx: 5 }),
    svg("path", { class: "mark", d: `M${at} 1v18` }),
    svg("text", { x: Math.min(Math.max(at, 45), 255), y: 31, "text-anchor": "middle" }, `threshold ${threshold.toFixed(2)}`));
  return figure([title, html("b", {}, score === null ? "none" : score.toFixed(3))], drawing);
}

function bars(title, bands, key, colour) {
  const values = bands.flatMap((band) => [band[key], ...((key === "absolute" && band.typical) || [])]);
  const top = Math.ceil(10 * Math.max(0.1, ...values)) / 10, bottom = Math.floor(10 * Math.min(0, ...values)) / 10;
  const x = (cycles) => LEFT + ((WIDTH - LEFT) * cycles) / bands.at(-1).high;
  const y = (value) => 8 + ((HEIGHT - 8) * (top - value)) / (top - bottom);
  const edges = [0, ...bands.map((band) => band.high)].filter((_, index) => index % Math.ceil(bands.length / 12) === 0);
  return figure(title, svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT + 32}`, role: "img", "aria-label": title },
    [...new Set([bottom, 0, top])].flatMap((level) => [
      svg("path", { class: level ? "grid" : "mark", d: `M${LEFT} ${y(level)}H${WIDTH}` }),
      svg("text", { x: LEFT - 5, y: y(level) + 4, "text-anchor": "end" }, percent(level)),
    ]),
    bands.map((band) => {
      const span = x(band.high) - x(band.low), place = { x: x(band.low) + 0.06 * span, y: y(Math.max(band[key], 0)) };
      return svg("rect", { class: `bar ${colour(band)}`, ...place, width: 0.88 * span, height: Math.abs(y(band[key]) - y(0)) },
        svg("title", {}, `${band.low} to ${band.high} cycles: ${percent(band[key])}`));
    }),
    bands.filter((band) => key === "absolute" && band.typical).map((band) => {
      const middle = x((band.low + band.high) / 2), [low, high] = band.typical.map(y);
      return svg("path", { class: "mark", d: `M${middle - 3} ${low}h6m-3 0V${high}m-3 0h6` });
    }),
    edges.map((edge) => svg("text", { x: x(edge), y: HEIGHT + 14, "text-anchor": "middle" }, String(edge))),
    svg("text", { x: (LEFT + WIDTH) / 2, y: HEIGHT + 30, "text-anchor": "middle" }, "← coarse shapes · cycles across the crop · fine texture →")));
}

export function heatPlots({ kind, bands }) {
  // `directed` is the change of the score without the band.
  const signed = bands.map((band) => ({ ...band, against: kind === "match" ? band.directed : -band.directed }));
  const [down, up] = MEANINGS[kind];
  return html("div", { class: "plots" },
    bars(`Orange, up: looks ${up}. Blue, down: looks ${down}`, signed, "against", (band) => (band.against > 0 ? "against" : "for")),
    bars(`How much each band matters${bands[0].typical ? "; lines span most genuine pairs" : ""}`, bands, "absolute", () => "plain"));
}

// One band's map over the presented face.
export function whereMap({ low, high, deltas }, face) {
  const peak = Math.max(...deltas.flat().map(Math.abs)) || 1;
  const tints = deltas.flat().flatMap((delta) => [...(delta < 0 ? BLUE : ORANGE), (215 * Math.abs(delta)) / peak]);
  return figure(`${low} to ${high} cycles`, tinted(face, tints, deltas.length));
}

export function suspicionMap(rows, view) {
  const tints = rows.flat().flatMap((suspicion) => [...ORANGE, 170 * suspicion]);
  return figure("Orange: looks like a photo or a screen", tinted(view, tints, rows.length));
}

// A square grid of RGBA tints over a loaded picture, or over grey if there is none.
function tinted(picture, tints, cells) {
  const side = 224;
  const grid = new OffscreenCanvas(cells, cells), canvas = html("canvas", { width: side, height: side }), pen = canvas.getContext("2d");
  grid.getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(tints), cells), 0, 0);
  pen.fillStyle = "#ddd";
  pen.fillRect(0, 0, side, side);
  pen.filter = "grayscale(1) opacity(0.8)";
  if (picture) pen.drawImage(picture, 0, 0, side, side);
  pen.filter = "none";
  pen.drawImage(grid, 0, 0, side, side);
  return canvas;
}
