/**
 * What an error means to the library. An error with any other code, or none, is shown on the pod and retried.
 * - `Rejected`: the pod can never run here, and fails with the message.
 * - `Waiting`: it cannot start yet; the call is retried and the reason is shown.
 * - `NotFound`: the provider does not hold that pod, container or log.
 * - `NotSupported`: the same as not having the method.
 */
export type ErrorCode = 'Rejected' | 'Waiting' | 'NotFound' | 'NotSupported';

export const ERROR_CODES: readonly ErrorCode[] = ['Rejected', 'Waiting', 'NotFound', 'NotSupported'];

/** An error that tells the library what to do next. Its code and reason survive the link, and users see its message. */
export class ProviderError extends Error {
  override readonly name = 'ProviderError';
  readonly code: ErrorCode;
  /** The CamelCase word that the pod shows, such as `ErrImagePull`. */
  readonly reason: string | undefined;

  constructor(code: ErrorCode, message: string, options: { reason?: string; cause?: unknown } = {}) {
    super(message, options);
    this.code = code;
    this.reason = options.reason;
  }
}

/** The first error with one of the codes along a chain of causes. Going by code lets two copies of the library agree. */
export function findProviderError(error: unknown): ProviderError | undefined {
  if (!(error instanceof Error)) return undefined;
  return 'code' in error && ERROR_CODES.includes(error.code as ErrorCode)
    ? (error as ProviderError)
    : findProviderError(error.cause);
}

export const hasCode = (error: unknown, code: ErrorCode): boolean => findProviderError(error)?.code === code;
