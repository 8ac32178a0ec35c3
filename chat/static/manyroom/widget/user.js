// The site's logged-in user. The token is kept only in memory, so it never outlives the page.

/**
 * Fires `change` when the user changes, and `renew` when the same user gets a new token. `reset`
 * comes before the `change` of a reset, and its `detail` says whether another tab began that.
 */
export class User extends EventTarget {
  token = null;
  /** The token's `sub`, which only the server verifies. It is null for an anonymous visitor. */
  id = null;
  #bot;
  #logouts;
  #reportedToken = null;

  constructor(bot) {
    super();
    this.#bot = bot;
    this.#logouts = new BroadcastChannel(`manyroom:${bot}:logouts`);
    this.#logouts.onmessage = ({ data }) => {
      if (data.reset) this.#reset({ isFromOtherTab: true });
      else if (data === this.id) this.#set(null);
    };
  }

  /** Set the token, or null after a logout. The previous user is logged out in other tabs too. */
  identify(token) {
    if (token && typeof token !== "string") throw new TypeError("The token must be a string.");
    const previous = this.id;
    this.#set(token || null);
    if (previous !== null && previous !== this.id) this.#logouts.postMessage(previous);
  }

  /** Forget whoever has used this browser, in all of its tabs. */
  reset() {
    this.#reset({ isFromOtherTab: false });
    this.#logouts.postMessage({ reset: true });
  }

  #reset(detail) {
    Object.assign(this, { token: null, id: null });
    this.dispatchEvent(new CustomEvent("reset", { detail }));
    this.dispatchEvent(new Event("change"));
  }

  /** Tell the page, once for each token, that the server refused it. */
  reportRefusal(token, message) {
    if (token !== this.token || token === this.#reportedToken) return;
    this.#reportedToken = token;
    console.warn(`Manyroom's widget needs a new user token. ${message}`);
    dispatchEvent(new CustomEvent("manyroom:token-refused", { detail: { bot: this.#bot, message } }));
  }

  #set(token) {
    if (token === this.token) return;
    const previous = this.id;
    Object.assign(this, { token, id: token && subjectOf(token) });
    this.dispatchEvent(new Event(this.id === previous ? "renew" : "change"));
  }
}

function subjectOf(token) {
  try {
    const payload = token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/");
    return String(JSON.parse(atob(payload)).sub);
  } catch {
    return token; // The server will refuse it, and say why.
  }
}
