import pRetry from 'p-retry';

export interface RetryOptions {
  /** The first wait. Each later one doubles, up to `maxMs`. */
  firstMs: number;
  maxMs: number;
  /** Default: for ever. */
  retries?: number;
  /** Ends the waiting, with the signal's reason. */
  signal?: AbortSignal;
  /** Hears of each failure, with the count so far, and is awaited. It ends the retries by throwing. */
  onFailure?: (error: unknown, failures: number) => unknown;
  /** Default: every failure is retried. */
  shouldRetry?: (error: unknown) => boolean;
}

/** p-retry gives up on a TypeError and on what is no Error, but a provider may throw either. */
class FailedAttempt extends Error {}

/** Repeats a call until it succeeds. Once the retries end, it throws what the last call threw. */
export async function retry<T>(call: () => Promise<T>, options: RetryOptions): Promise<T> {
  const { firstMs, maxMs, retries = Infinity, signal, onFailure, shouldRetry = () => true } = options;
  const attempt = async (): Promise<T> => {
    try {
      return await call();
    } catch (error) {
      signal?.throwIfAborted();
      throw new FailedAttempt('the call failed', { cause: error });
    }
  };
  try {
    return await pRetry(attempt, {
      retries,
      signal,
      // p-retry lengthens each wait by a random factor of up to two, which spreads callers out.
      minTimeout: firstMs / 2,
      maxTimeout: maxMs,
      randomize: true,
      onFailedAttempt: async ({ error, attemptNumber }) => {
        if (error instanceof FailedAttempt) await onFailure?.(error.cause, attemptNumber);
      },
      shouldRetry: ({ error }) => error instanceof FailedAttempt && shouldRetry(error.cause),
    });
  } catch (error) {
    throw error instanceof FailedAttempt ? error.cause : error;
  }
}
