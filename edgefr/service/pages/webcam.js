// The browser's own camera, and whether it can be trusted to show who stands there now.
import { sleep } from "./elements.js";

const LONG_SIDE = 1280, CHECK_MS = 200, RETRY_MS = 1000, STARTING_MS = 3000;
const WANTED = { width: 640, height: 480, facingMode: "user", resizeMode: "none" }; // uncropped, for the attack check
const FEATURE_LEVELS = 24; // a covered lens has less contrast, and may repeat itself on a working camera

export class Webcam {
  #video; #frozenMs; #opened = performance.now(); #changed = -Infinity; #sample = [];
  #small = new OffscreenCanvas(64, 48).getContext("2d", { willReadFrequently: true });
  #whole = document.createElement("canvas");
  wanted = false;

  constructor(video, frozenSeconds) {
    [this.#video, this.#frozenMs] = [video, 1000 * frozenSeconds];
    this.#small.imageSmoothingEnabled = false; // averaging would hide the sensor's noise
    setInterval(() => this.#noteChange(), CHECK_MS);
    this.#keepOpen();
  }

  get #live() {
    const track = this.#video.srcObject?.getVideoTracks()[0];
    return track?.readyState === "live" && !track.muted && this.#video.videoWidth > 0;
  }

  get works() {
    return this.#live && performance.now() - this.#changed < this.#frozenMs;
  }

  // A camera takes a moment to start, which is no fault to report.
  get failed() {
    return this.wanted && !this.works && performance.now() - this.#opened > STARTING_MS;
  }

  // A request for the camera may stay unanswered for good, so nothing else waits for this loop.
  async #keepOpen() {
    for (;;) {
      await sleep(CHECK_MS);
      if (this.wanted && (this.works || (this.#live && !this.failed))) continue;
      this.#video.srcObject?.getTracks().forEach((track) => track.stop());
      this.#video.srcObject = null;
      if (!this.wanted) {
        this.#opened = performance.now();
        continue;
      }
      try {
        this.#video.srcObject = await navigator.mediaDevices.getUserMedia({ video: WANTED });
      } catch {
        // `works` stays false, and the page says so.
      }
      await sleep(this.#video.srcObject ? STARTING_MS : RETRY_MS);
    }
  }

  #noteChange() {
    if (!this.#live) return;
    const { width, height } = this.#small.canvas, earlier = this.#sample;
    this.#small.drawImage(this.#video, 0, 0, width, height);
    const sample = (this.#sample = this.#small.getImageData(0, 0, width, height).data.filter((_, index) => index % 4 === 1));
    const featureless = Math.max(...sample) - Math.min(...sample) < FEATURE_LEVELS;
    if (featureless || sample.some((level, index) => level !== earlier[index])) this.#changed = performance.now();
  }

  jpeg() {
    const video = this.#video, canvas = this.#whole, scale = Math.min(1, LONG_SIDE / Math.max(video.videoWidth, video.videoHeight));
    [canvas.width, canvas.height] = [video.videoWidth * scale, video.videoHeight * scale];
    canvas.getContext("2d").drawImage(video, 0, 0, canvas.width, canvas.height);
    // Not toBlob, which waits for the browser to be idle.
    const text = atob(canvas.toDataURL("image/jpeg", 0.95).split(",")[1]);
    return Uint8Array.from(text, (letter) => letter.charCodeAt(0));
  }
}
