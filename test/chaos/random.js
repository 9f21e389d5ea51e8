import { createHash } from 'node:crypto';

/** Numbers that follow from the seed and the stream's name alone, whatever the timing of other streams. */
export function randomStream(seed, name) {
  let draws = 0;
  const next = () => {
    draws += 1;
    const digest = createHash('sha256').update(`${seed}/${name}/${draws}`).digest();
    return digest.readUInt32BE() / 2 ** 32;
  };
  const between = (low, high) => low + next() * (high - low);
  return { between, chance: (share) => next() < share, pick: (items) => items[Math.floor(between(0, items.length))] };
}
