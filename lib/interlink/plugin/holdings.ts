import { LRUCache } from 'lru-cache';
import { coalesce } from '../../common/coalesce.js';
import { checkReport } from '../../common/reports.js';
import { withDeadline } from '../../common/time.js';
import { type Context, type PodRef, type PodReport, type Provider, ProviderError } from '../../provider/index.js';

/** A list is reused for so many times as long as it took, up to a limit. */
const REUSE_FACTOR = 20;
const MAX_REUSE_MS = 3000;
/** An interLink node waits 120 s. */
const DEADLINE_MS = 110_000;
/** How long a backend may take to list a pod that it was given. */
const GRACE_MS = 60_000;

type Work = (signal: AbortSignal) => Promise<void>;

/**
 * What a provider holds for one interLink node. That node asks about one pod at a time, so lists are shared between its
 * requests.
 */
export class Holdings {
  readonly #provider: Provider;
  readonly #ctx: Omit<Context, 'signal'>;
  #reports = new Map<string, PodReport>();
  #validUntil = 0;
  readonly #asked = new Map<string, PodRef>();
  readonly #firstCalls = new LRUCache<string, 'create' | 'delete'>({ max: 20_000, ttl: GRACE_MS });
  readonly #problems = new LRUCache<string, string>({ max: 4096 });
  readonly #creating = new Map<string, AbortController>();
  readonly #refresh = coalesce(() => this.#list());

  constructor(provider: Provider, ctx: Omit<Context, 'signal'>) {
    this.#provider = provider;
    this.#ctx = ctx;
  }

  async reportsOf(pods: PodRef[]): Promise<Map<string, PodReport>> {
    if (performance.now() < this.#validUntil && pods.every(({ uid }) => this.#reports.has(uid))) return this.#reports;
    for (const pod of pods) this.#asked.set(pod.uid, pod);
    return this.#refresh();
  }

  /** An interLink node sends its calls in the background, so a create can arrive after its pod's delete. */
  async create(uid: string, caller: AbortSignal, work: Work): Promise<void> {
    if (this.#firstCalls.get(uid) === 'delete') throw new ProviderError('Rejected', 'the pod has been deleted');
    const own = new AbortController();
    caller.addEventListener('abort', () => own.abort(caller.reason));
    this.#creating.set(uid, own);
    await this.#change(uid, 'create', work, own.signal).finally(() => this.#creating.delete(uid));
  }

  /** It goes on when the caller has gone, since nobody will ask again. */
  delete(uid: string, work: Work): Promise<void> {
    this.#creating.get(uid)?.abort(new Error('the pod has been deleted'));
    return this.#change(uid, 'delete', work);
  }

  wasJustTouched(uid: string): boolean {
    return this.#firstCalls.has(uid);
  }

  async #change(uid: string, call: 'create' | 'delete', work: Work, signal?: AbortSignal): Promise<void> {
    const touch = (): unknown => this.#firstCalls.set(uid, this.#firstCalls.get(uid) ?? call);
    touch();
    await withDeadline(DEADLINE_MS, signal, work);
    touch();
    this.#reports.delete(uid);
  }

  async #list(): Promise<Map<string, PodReport>> {
    const startedAt = performance.now();
    const handedOver = [...this.#asked.values()];
    this.#asked.clear();
    const reports = await withDeadline(DEADLINE_MS, undefined, (signal) =>
      this.#provider.listPods({ ...this.#ctx, signal, handedOver }),
    );
    this.#validUntil = performance.now() + Math.min(MAX_REUSE_MS, REUSE_FACTOR * (performance.now() - startedAt));
    this.#reports = new Map(reports.map((value) => this.#checked(value)).map((report) => [report.uid, report]));
    return this.#reports;
  }

  /** A list with a report that names no pod cannot show that any pod is lost, so it fails as a whole. */
  #checked(value: unknown): PodReport {
    const { report, problem } = checkReport(value);
    if (!report) throw new Error(problem);
    if (problem && this.#problems.get(report.uid) !== problem) {
      this.#problems.set(report.uid, problem);
      this.#ctx.logger.warn('a report is not valid', { uid: report.uid, problem });
    }
    return report;
  }
}
