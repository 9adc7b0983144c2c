// Keeping the page current.

const PACE_MS = 2000;
const polls = new Set();
let painter;

/** Names the function that draws everything. */
export function drawWith(paint) {
  painter = paint;
}

/** Draws again from what has been loaded. */
export function redraw() {
  painter();
}

/** Loads everything again at once, as after a change. */
export function refresh() {
  return Promise.all([...polls].map((poll) => poll.run()));
}

/** Loads something again and again, but never while the tab is hidden. An error leaves the last `data` in place. */
export class Poll {
  data = null;
  error = null;
  #timer;
  #turn = 0;

  /** `pace` gives the wait after a load, and `held` says whether to skip one. */
  constructor(load, { pace = () => PACE_MS, held = () => false } = {}) {
    Object.assign(this, { load, pace, held });
    polls.add(this);
  }

  /** Forgets what was loaded, and what is on its way. */
  reset() {
    this.data = this.error = null;
    this.#turn += 1;
  }

  async run() {
    clearTimeout(this.#timer);
    const turn = ++this.#turn;
    if (document.hidden) return;
    const outcome = await this.load().then(
      (data) => ({ data, error: null }),
      (error) => ({ error }),
    );
    // A slow answer must not replace that to a later question.
    if (turn !== this.#turn) return;
    Object.assign(this, outcome);
    this.#wait();
    redraw();
  }

  #wait() {
    const wait = (!this.error && this.pace(this.data)) || PACE_MS;
    this.#timer = setTimeout(() => (this.held() ? this.#wait() : this.run()), wait);
  }
}

document.addEventListener("visibilitychange", refresh);
