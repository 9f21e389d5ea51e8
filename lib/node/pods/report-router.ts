import { messageWithCauses } from '../../common/logger.js';
import { checkReport } from '../../common/reports.js';
import { refOf } from '../../pod-spec/pods.js';
import { hasCode, type PodRef, type PodReport } from '../../provider/index.js';
import { readPod } from '../kube/objects.js';
import { sameJson } from '../kube/patch.js';
import { BACKEND_CLASH, type Census, takeCensus, UNNAMED_BACKEND } from './backends.js';
import { FORCE_DELETED, warning } from './notices.js';
import type { PodState } from './pod-state.js';
import type { PodTools } from './pod-tools.js';
import type { ProviderListing, ReportSink } from './report-feed.js';
import type { PodWorker } from './worker.js';

export interface ReportRouterOptions extends Pick<
  PodTools,
  'nodeName' | 'client' | 'calls' | 'events' | 'logger' | 'listSoon' | 'outdate'
> {
  /** By UID. */
  workers: ReadonlyMap<string, PodWorker>;
  serves(namespace: string): boolean;
  /** Hears when the backend, or those that are awaited, have changed. */
  onClaimChange(): void;
  signal: AbortSignal;
}

/** Checks each report and takes it to its pod, draws conclusions from whole lists, and sweeps up work without a pod. */
export class ReportRouter implements ReportSink {
  readonly #options: ReportRouterOptions;
  readonly #sweeping = new Set<string>();
  #lastStrayProblem: string | undefined;
  /** As of the last list. */
  census: Census | undefined;
  /** The last backend that reported a pod. One that has never held any may not keep its name. */
  provenBackend: string | undefined;

  constructor(options: ReportRouterOptions) {
    this.#options = options;
  }

  states(): PodState[] {
    return [...this.#options.workers.values()].map(({ state }) => state);
  }

  /** Pods that record no backend are included, so that one which can only be asked can adopt them. */
  handedOverTo(backend: string): PodRef[] {
    const held = this.states().filter(({ handedOver, released }) => handedOver && !released);
    return held
      .filter((state) => [backend, UNNAMED_BACKEND].includes(state.backend ?? ''))
      .map(({ pod }) => refOf(pod));
  }

  report(value: unknown, backend: string): void {
    const report = this.#checked(value);
    if (!report) return;
    this.#options.outdate(report.uid);
    this.#deliver(report, backend);
  }

  listing({ reports, backend, listedAt, outdated }: ProviderListing): void {
    const { workers } = this.#options;
    const listed = new Set(outdated);
    let isWhole = true;
    for (const value of reports) {
      const report = this.#checked(value);
      isWhole &&= report !== undefined;
      if (!report || outdated.has(report.uid)) continue;
      listed.add(report.uid);
      const worker = workers.get(report.uid);
      if (worker?.state.released && !report.unknown) worker.takeLeftover();
      this.#deliver(report, backend);
    }
    for (const [uid, worker] of workers) {
      if (listed.has(uid)) continue;
      if (isWhole) worker.takeAbsence(listedAt, backend);
      else worker.takeSilence("its list has a report that names no pod, and may be this one's");
    }
    this.#takeCensus(backend);
  }

  cannotList(problem: string): void {
    for (const worker of this.#options.workers.values()) worker.takeSilence(problem);
  }

  #checked(value: unknown): PodReport | undefined {
    const { workers, events, logger } = this.#options;
    const repeated = this.#repeated(value);
    if (repeated) return repeated;
    const { report, problem } = checkReport(value, (uid) => workers.get(uid)?.state.pod);
    if (problem === undefined) return report;
    const worker = report && workers.get(report.uid);
    worker?.takeInvalidReport(problem);
    if (!report && problem !== this.#lastStrayProblem) {
      this.#lastStrayProblem = problem;
      logger.error('the provider gave a report that names no pod', { problem });
      events.onNode(warning('InvalidReport', problem));
    }
    return report;
  }

  /** The report that was checked before, if this one says the same. Most reports of most lists do. */
  #repeated(value: unknown): PodReport | undefined {
    try {
      const known = this.#options.workers.get((value as PodReport).uid)?.state.report;
      return sameJson(value, known) ? known : undefined;
    } catch {
      return undefined;
    }
  }

  #deliver(report: PodReport, backend: string): void {
    if (this.provenBackend !== backend && !report.unknown) {
      this.provenBackend = backend;
      this.#options.onClaimChange();
    }
    const worker = this.#options.workers.get(report.uid);
    if (worker) worker.takeReport(report, backend);
    else void this.#sweep(report, backend);
  }

  #takeCensus(backend: string): void {
    const { nodeName, workers, events, logger } = this.#options;
    const before = this.census;
    const census = takeCensus(this.states(), backend, nodeName);
    this.census = census;
    if (census.clash !== undefined) this.#options.listSoon();
    if (sameJson(census, before)) return;
    this.#options.onClaimChange();
    if (census.clash === undefined) {
      for (const worker of workers.values()) worker.retryStart();
      return;
    }
    logger.error("another backend holds this node's pods", { clash: census.clash });
    events.onNode(warning(BACKEND_CLASH, census.clash));
  }

  /** Removes work that has no worker, once the API server confirms that its pod is gone. The next list retries. */
  async #sweep({ uid, namespace, name, containers, done }: PodReport, backend: string): Promise<void> {
    const { client, nodeName, calls, events, logger, signal } = this.#options;
    if (this.#sweeping.has(uid) || !this.#options.serves(namespace)) return;
    this.#sweeping.add(uid);
    const fields = { pod: `${namespace}/${name}`, uid };
    try {
      const pod = await readPod(client, nodeName, namespace, name, { signal, priority: 'background' });
      if (pod?.metadata.uid === uid) return this.#options.listSoon();
      await calls.act('deletePod', signal, { backend }, (ctx) =>
        calls.provider.deletePod({ uid, namespace, name }, ctx),
      );
      logger.info('removed work whose pod is gone', fields);
      if (!done && containers.some(({ state }) => 'running' in state)) events.onNode(FORCE_DELETED);
    } catch (error) {
      if (signal.aborted || hasCode(error, 'NotFound')) return;
      logger.warn('cannot remove work whose pod may be gone', { ...fields, error: messageWithCauses(error) });
    } finally {
      this.#sweeping.delete(uid);
    }
  }
}
