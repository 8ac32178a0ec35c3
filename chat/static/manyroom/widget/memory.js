// What outlasts the page. Where storage is refused or full, it lasts for the page's life.

export class Memory {
  #prefix;
  #unstored = new Map();

  constructor(bot) {
    this.#prefix = `manyroom:${bot}:`;
  }

  get(name) {
    if (this.#unstored.has(name)) return this.#unstored.get(name);
    try {
      return localStorage.getItem(this.#prefix + name);
    } catch {
      return null;
    }
  }

  set(name, value) {
    try {
      if (value === null) localStorage.removeItem(this.#prefix + name);
      else localStorage.setItem(this.#prefix + name, value);
      this.#unstored.delete(name);
    } catch {
      this.#unstored.set(name, value);
    }
  }

  /** Calls `listener` when another tab changes it. */
  watch(name, listener) {
    addEventListener("storage", ({ key }) => [null, this.#prefix + name].includes(key) && listener());
  }
}
