// What a research turn may cite and link to. The server's side of this is research/sources.py.

const RESEARCH_KINDS = new Set(["plan", "search", "read", "source", "budget", "section"]);
const TRACKER = /^(utm_|fbclid|gclid|msclkid|mc_cid|mc_eid|igshid)/;

/** A turn's sources by number, in order. Null if it did no research. */
export function sourcesIn(steps) {
  if (!steps.some(({ kind }) => RESEARCH_KINDS.has(kind))) return null;
  const sources = new Map();
  for (const { data } of steps.filter(({ kind }) => kind === "source")) {
    const { number, title, authors, published, earlier, passage, place } = data;
    const url = /^https?:\/\//i.test(data.url) ? data.url : "";
    const facts = { number, title: title || url || "Untitled", url, authors, published, earlier };
    if (!sources.has(number)) sources.set(number, { ...facts, passages: [] });
    const { passages } = sources.get(number);
    const isNew = passage && !passages.some(({ text }) => text === passage);
    if (isNew) passages.push({ text: passage, place });
  }
  return new Map([...sources].sort(([a], [b]) => a - b));
}

/** The source's own spelling of `url`, since the parts that are ignored could carry data out. */
export function sourceUrl(sources, url) {
  const key = canonical(url);
  return [...sources.values()].find((source) => source.url && canonical(source.url) === key)?.url;
}

function canonical(url) {
  try {
    const { host, pathname, searchParams } = new URL(url);
    const query = [...searchParams].filter(([name]) => !TRACKER.test(name)).sort();
    const path = decodeURIComponent(pathname).replace(/\/+$/, "");
    return JSON.stringify([host.replace(/^www\./, ""), path, query]);
  } catch {
    return url;
  }
}
