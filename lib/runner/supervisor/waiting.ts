import { withDeadline } from '../../common/time.js';

/** Waits for work no longer than `ms` or until `signal` aborts, and tells whether it has settled. The work goes on. */
export async function waitAtMost(ms: number, work: Promise<unknown>, signal?: AbortSignal): Promise<boolean> {
  const settled = Promise.allSettled([work]);
  try {
    await withDeadline(ms, signal, () => settled);
    return true;
  } catch {
    return false;
  }
}

/** Something that happens once, and can be waited for. */
export class Milestone {
  #reach = (): void => undefined;
  readonly reached = new Promise<void>((resolve) => {
    this.#reach = resolve;
  });

  reach(): void {
    this.#reach();
  }
}
