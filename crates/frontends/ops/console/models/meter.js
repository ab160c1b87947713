// Turns successive readings of the server's counters into rates.

/** A shorter interval would give noise, and a longer one an average that is not of now. */
const [SHORTEST_MS, LONGEST_MS] = [500, 10_000];

/**
 * @template {Traffic} Reading
 * @template {Record<string, number[]>} Counters
 * @param {(reading: Reading) => Counters} count A counter that appears has started from zero.
 */
export function createMeter(count) {
  /** @type {{reading: Reading, at: number, wasCompared: boolean} | undefined} */
  let last;
  /** @type {Counters | undefined} */
  let rates;

  /** @type {(now: Reading, before: Reading) => Counters | undefined} */
  function between(now, before) {
    // The server's clock says when it counted, however long the answers then took.
    const seconds = now.clock_seconds - before.clock_seconds;
    if (now.series !== before.series || seconds <= 0) return undefined;
    const earlier = new Map(Object.entries(count(before)));
    const changes = Object.entries(count(now)).map(([name, values]) => ({
      name,
      values: values.map((value, index) => (value - (earlier.get(name)?.[index] ?? 0)) / seconds),
    }));
    if (changes.some(({ values }) => values.some((value) => value < 0))) return undefined;
    return /** @type {Counters} */ (Object.fromEntries(changes.map((it) => [it.name, it.values])));
  }

  return {
    /**
     * Each counter's growth in a second, or nothing while that is not known.
     * @param {Reading} reading
     */
    read(reading) {
      const at = Date.now();
      if (last && Math.abs(at - last.at) < SHORTEST_MS) return rates;
      const before = last && at - last.at <= LONGEST_MS ? last : undefined;
      const measured = before && between(reading, before.reading);
      // When counting starts afresh, as after a reload, the last rates stand for that one interval.
      rates = measured ?? (before?.wasCompared ? rates : undefined);
      last = { reading, at, wasCompared: Boolean(measured) };
      return rates;
    },
    reset() {
      last = rates = undefined;
    },
  };
}
