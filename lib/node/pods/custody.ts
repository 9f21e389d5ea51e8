import type { Cause, Failure } from '../../provider/index.js';

export const LOST: Failure = {
  reason: 'PodLost',
  message: 'The backend no longer knows this pod, which may have run; it will not be run again',
  disruption: true,
};
export const WRITTEN_OFF: Failure = {
  reason: 'BackendWrittenOff',
  message: 'An operator wrote off the backend that took this pod, which may have run; it will not be run again',
  disruption: true,
};

/** A pod is lost when its own backend has lacked it in so many lists in a row, over so long a time. */
const LOST_AFTER = { lists: 3, ms: 5000 };

/**
 * What is known of whether the backend holds a pod.
 * - `unheard`: this process has had no answer about it yet.
 * - `held`: the last answer had it.
 * - `doubted`: there is no answer that counts. The pod shows the cause from `showAt` on, so a hiccup costs no write.
 * - `missing`: its own backend's whole lists have lacked it.
 * - `lost`: a verdict, which is final.
 */
export type Custody =
  | { kind: 'unheard' | 'held' }
  | { kind: 'doubted'; cause: Cause; showAt: number }
  | { kind: 'missing'; since: number; lists: number }
  | { kind: 'lost'; failure: Failure };

export type CustodyNews =
  | { kind: 'reported' | 'writtenOff' }
  | { kind: 'doubt'; cause: Cause; showAt: number }
  /** `isOverdue` is false while a new pod may be yet to appear. */
  | { kind: 'absent'; listedAt: number; isOverdue: boolean };

export function nextCustody(custody: Custody, news: CustodyNews): Custody {
  if (custody.kind === 'lost') return custody;
  switch (news.kind) {
    case 'reported':
      return custody.kind === 'held' ? custody : { kind: 'held' };
    case 'writtenOff':
      return { kind: 'lost', failure: WRITTEN_OFF };
    case 'doubt': {
      const earlier = custody.kind === 'doubted' ? custody : undefined;
      // The words of an error vary from try to try, which is not worth a write.
      if (earlier?.cause.reason === news.cause.reason) return earlier;
      return { kind: 'doubted', cause: news.cause, showAt: Math.min(news.showAt, earlier?.showAt ?? Infinity) };
    }
    case 'absent': {
      const { since, lists } = custody.kind === 'missing' ? custody : { since: news.listedAt, lists: 0 };
      const isLost = news.isOverdue && lists + 1 >= LOST_AFTER.lists && news.listedAt - since >= LOST_AFTER.ms;
      return isLost ? { kind: 'lost', failure: LOST } : { kind: 'missing', since, lists: lists + 1 };
    }
  }
}
