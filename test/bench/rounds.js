/** Nearest rank. */
export const percentile = (values, share) => values.toSorted((a, b) => a - b)[Math.ceil(values.length * share) - 1];

export const median = (values) =>
  (percentile(values, 0.5) -
    percentile(
      values.map((value) => -value),
      0.5,
    )) /
  2;

export async function timed(work) {
  const began = performance.now();
  const result = await work();
  return { ms: performance.now() - began, result };
}

/**
 * Measures every contestant once a round, a different one first each time. Gives a function from contestant and key to
 * the values.
 */
export async function alternate(contestants, rounds, measure) {
  const names = Object.keys(contestants);
  const results = Object.fromEntries(names.map((name) => [name, []]));
  for (let round = 0; round < rounds; round += 1) {
    for (const name of names.map((_, place) => names[(round + place) % names.length])) {
      const result = await measure(contestants[name], name);
      console.error(
        `  round ${round + 1}, ${name}: ${Object.entries(result)
          .map(([key, value]) => `${key} ${Number(value.toFixed(2))}`)
          .join(', ')}`,
      );
      results[name].push(result);
    }
  }
  return (name, key) => results[name]?.map((result) => result[key]);
}

/** The node's rounds of one key, with those of its baseline and of the node beside it. */
export const against = (of, baseline, key) => ({
  values: of('node', key),
  baselines: of(baseline, key),
  besides: of('beside', key),
});
