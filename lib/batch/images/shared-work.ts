import { untilAborted } from '../../common/time.js';

export type Progress = (text: string) => void;

interface Running<T> {
  result: Promise<T>;
  abandon: AbortController;
  callers: Set<{ progress?: Progress }>;
}

/** Lets all who want the same thing at once share one piece of work, which is abandoned when the last leaves. */
export class SharedWork<T> {
  readonly #running = new Map<string, Running<T>>();

  async join(
    key: string,
    work: (signal: AbortSignal, progress: Progress) => Promise<T>,
    signal: AbortSignal,
    progress?: Progress,
  ): Promise<T> {
    signal.throwIfAborted();
    const running = this.#running.get(key) ?? this.#start(key, work);
    const caller = { progress };
    running.callers.add(caller);
    try {
      return await untilAborted(signal, running.result);
    } finally {
      running.callers.delete(caller);
      if (running.callers.size === 0) {
        this.#running.delete(key);
        running.abandon.abort();
      }
    }
  }

  #start(key: string, work: (signal: AbortSignal, progress: Progress) => Promise<T>): Running<T> {
    const abandon = new AbortController();
    const callers: Running<T>['callers'] = new Set();
    let latest = '';
    const result = work(abandon.signal, (text) => {
      if (text !== latest) for (const caller of callers) caller.progress?.(text);
      latest = text;
    });
    const running = { result, abandon, callers };
    this.#running.set(key, running);
    return running;
  }
}
