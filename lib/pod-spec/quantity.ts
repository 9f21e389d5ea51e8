const QUANTITY = /^\+?(?=\.?\d)(\d*)(?:\.(\d*))?(?:[eE]([+-]?\d{1,3})|([KMGTPE]i)|([numkMGTPE]))?$/;
const DECIMAL_EXPONENTS: Record<string, number> = { n: -9, u: -6, m: -3, k: 3, M: 6, G: 9, T: 12, P: 15, E: 18 };
const NANOS_PER_UNIT = 1e9;

export const divideRoundingUp = (amount: bigint, divisor: bigint): bigint => (amount + divisor - 1n) / divisor;

export const isQuantity = (text: string): boolean => QUANTITY.test(text);

/** A Kubernetes quantity in billionths, exactly: floating point would round 1.1 CPUs up to 1101m. */
export function quantityInNanos(text: string): bigint {
  const match = QUANTITY.exec(text);
  if (!match) throw new Error(`"${text}" is not a quantity: write it like 2, 500m or 20Gi`);
  const [, whole = '', fraction = '', exponent, binary, decimal = ''] = match;
  const digits = BigInt(whole + fraction) * (binary ? 1024n ** BigInt('KMGTPE'.indexOf(binary.charAt(0)) + 1) : 1n);
  const power = 9 - fraction.length + Number(exponent ?? DECIMAL_EXPONENTS[decimal] ?? 0);
  return power >= 0 ? digits * 10n ** BigInt(power) : divideRoundingUp(digits, 10n ** BigInt(-power));
}

/**
 * A Kubernetes quantity as a number: `500m` is 0.5 and `1Ki` is 1024. Throws on anything else, negative amounts
 * included.
 */
export function parseQuantity(text: string): number {
  const nanos = quantityInNanos(text);
  return Number(nanos / BigInt(NANOS_PER_UNIT)) + Number(nanos % BigInt(NANOS_PER_UNIT)) / NANOS_PER_UNIT;
}
