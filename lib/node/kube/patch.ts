/** Equality as the API server sees it, where null, undefined and absent are one. */
export function sameJson(a: unknown, b: unknown): boolean {
  if (typeof a !== 'object' || typeof b !== 'object' || a === null || b === null) return (a ?? null) === (b ?? null);
  const [left, right] = [a as Record<string, unknown>, b as Record<string, unknown>];
  for (const key in left) if (!sameJson(left[key], right[key])) return false;
  for (const key in right) if (!(key in left) && (right[key] ?? null) !== null) return false;
  return true;
}

/** A strategic merge patch adds to a keyed list unless it is told to replace it. */
export const replacing = (items: object[]): object[] => [...items, { $patch: 'replace' }];
