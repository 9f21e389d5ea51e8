/**
 * Lets callers share runs of `work`, one at a time. A caller never joins a run that began before it asked,
 * so what it gets is as fresh as a call of its own. Each run first awaits `gather`, during which callers may still
 * join.
 */
export function coalesce<T>(work: () => Promise<T>, gather?: () => Promise<unknown>): () => Promise<T> {
  let previous: Promise<unknown> = Promise.resolve();
  let next: Promise<T> | undefined;
  return () => {
    if (next) return next;
    next = previous.then(gather).then(() => {
      next = undefined;
      return work();
    });
    previous = next.then(
      () => undefined,
      () => undefined,
    );
    return next;
  };
}
