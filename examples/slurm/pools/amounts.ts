/** By name: `cpu`, `memory` in mebibytes, `gres/NAME`, and `port/PROTOCOL/NUMBER` on the host's network. */
export type Amounts = Record<string, number>;

export const isPort = (name: string): boolean => name.startsWith('port/');

/** A host has each port once. */
export const roomFor = (name: string, room: Amounts): number => room[name] ?? (isPort(name) ? 1 : 0);

/** The name of an amount that is larger than the room for it, if there is one. */
export const excessOf = (needs: Amounts, room: Amounts): string | undefined =>
  Object.entries(needs).find(([name, amount]) => amount > roomFor(name, room))?.[0];

export const fits = (needs: Amounts, room: Amounts): boolean => excessOf(needs, room) === undefined;

function combine(all: Amounts[], operation: (a: number, b: number) => number): Amounts {
  const result: Amounts = {};
  for (const [name, amount] of all.flatMap((amounts) => Object.entries(amounts))) {
    result[name] = operation(result[name] ?? 0, amount);
  }
  return result;
}

export const sumOf = (all: Amounts[]): Amounts => combine(all, (a, b) => a + b);
export const largestOf = (all: Amounts[]): Amounts => combine(all, Math.max);
