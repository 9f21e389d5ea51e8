/**
 * What an error means to the library. An error with any other code, or none, is shown on the pod and retried.
 * - `Rejected`: the pod can never run here, and fails with the message.
 * - `Waiting`: it cannot start yet; the call is retried and the reason is shown.
 * - `NotFound`: the provider does not hold that pod, container or log.
 * - `NotSupported`: the same as not having the method.
 */
export type ErrorCode = 'Rejected' | 'Waiting' | 'NotFound' | 'NotSupported';

export const ERROR_CODES: readonly ErrorCode[] = ['Rejected', 'Waiting', 'NotFound', 'NotSupported'];

const MAX_CAUSES = 16;

/** Plain JavaScript gets no help from the types, and a wrong code would be retried for ever in silence. */
function checkArguments(code: unknown, message: unknown, reason: unknown): void {
  const refuse = (fault: string): never => {
    throw new TypeError(`new ProviderError(code, message, { reason }): ${fault}`);
  };
  if (!ERROR_CODES.includes(code as ErrorCode)) {
    const meant = ERROR_CODES.find((known) => known.toLowerCase() === String(code).toLowerCase());
    const advice = meant ? `did you mean "${meant}"?` : `expected one of: ${ERROR_CODES.join(', ')}`;
    refuse(`"${String(code)}" is not a code; ${advice}`);
  }
  if (typeof message !== 'string') refuse('expected a message after the code');
  if (typeof (reason ?? '') !== 'string') refuse('expected one CamelCase word as the reason');
}

/** An error that tells the library what to do next. Its code and reason survive the link, and users see its message. */
export class ProviderError extends Error {
  override readonly name = 'ProviderError';
  readonly code: ErrorCode;
  /** The CamelCase word that the pod shows, such as `ErrImagePull`. */
  readonly reason: string | undefined;

  /** Throws a `TypeError` for a code that does not exist. */
  constructor(code: ErrorCode, message: string, options: { reason?: string; cause?: unknown } = {}) {
    super(message, options);
    checkArguments(code, message, options.reason);
    this.code = code;
    this.reason = options.reason ?? undefined;
  }
}

/** The first `ProviderError` along a chain of causes. It goes by code, so that two copies of the library agree. */
export function findProviderError(error: unknown): ProviderError | undefined {
  let current = error;
  for (let depth = 0; depth < MAX_CAUSES && current instanceof Error; depth += 1) {
    if ('code' in current && ERROR_CODES.includes(current.code as ErrorCode)) return current as ProviderError;
    current = current.cause;
  }
  return undefined;
}

/** Whether an error is, or was caused by, a `ProviderError` with this code. */
export const hasCode = (error: unknown, code: ErrorCode): boolean => findProviderError(error)?.code === code;
