// A visitor's values in the browser's storage. If that is blocked or full, they are kept in memory.

export class VisitorStorage {
  #prefix;
  #area;
  #fallback = new Map();

  /** `area` is "localStorage", which all tabs share, or "sessionStorage", which is one tab's. */
  constructor(bot, area) {
    this.#prefix = `manyroom:${bot}:`;
    this.#area = area;
  }

  get(name) {
    if (this.#fallback.has(name)) return this.#fallback.get(name);
    try {
      return window[this.#area].getItem(this.#prefix + name);
    } catch {
      return null;
    }
  }

  set(name, value) {
    try {
      if (value === null) window[this.#area].removeItem(this.#prefix + name);
      else window[this.#area].setItem(this.#prefix + name, value);
      this.#fallback.delete(name);
    } catch {
      if (value !== null) this.set(name, null); // A full storage must not keep the old value.
      this.#fallback.set(name, value);
    }
  }

  /** Forget every value of this bot. `onlyInMemory` leaves those that other tabs can see. */
  clear({ onlyInMemory = false } = {}) {
    this.#fallback.clear();
    if (onlyInMemory) return;
    try {
      const keys = Object.keys(window[this.#area]).filter((key) => key.startsWith(this.#prefix));
      for (const key of keys) window[this.#area].removeItem(key);
    } catch {
      // A blocked storage holds nothing.
    }
  }

  /** Call `listener` when another tab changes the value. */
  watch(name, listener) {
    addEventListener("storage", ({ key }) => {
      // The key is null when the whole storage was cleared.
      if (key === null || key === this.#prefix + name) listener();
    });
  }
}
