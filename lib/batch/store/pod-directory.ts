import { readFile, rename, stat } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import type { Duplex, Readable } from 'node:stream';
import { fileURLToPath } from 'node:url';
import {
  type ContainerStats,
  type LogOptions,
  type PodUpdate,
  ProviderError,
  type ResolvedPod,
  type Streams,
} from '../../provider/index.js';
import { RunnerClient } from '../control/runner-client.js';
import { openLog } from '../../pod-dir/logs/reader.js';
import type { RunPlan } from '../../pod-dir/plan.js';
import { ifAbsent, uniqueSuffix, writeAtomically, writeOnce } from '../../pod-dir/files.js';
import {
  type Claim,
  FILES,
  type PodRecord,
  type RunnerStatus,
  type StopRequest,
  fileName,
  readFresh,
  readRecord,
  readResolved,
  writeUpdate,
} from '../../pod-dir/format.js';
import { removeTree } from '../../pod-dir/remove-tree.js';

const ABANDONED_AFTER_MS = 10 * 60_000;
const ignore = (): undefined => undefined;

/** Removes those of a store's folders that a crash left half made or half removed. */
export async function removeLeftovers(store: string, names: string[]): Promise<void> {
  for (const path of names.filter((name) => /^\.(new|old)-/.test(name)).map((name) => join(store, name))) {
    const found = await stat(path).catch(ifAbsent);
    if (found && Date.now() - found.ctimeMs > ABANDONED_AFTER_MS) await removeTree(path).catch(ignore);
  }
}

/** The executor's handle on one pod. Get it from a `PodStore`. A provider may keep files of its own in `path`. */
export class PodDirectory {
  readonly path: string;
  readonly #unsaved: Map<string, RunnerStatus>;

  /** @internal */
  constructor(path: string, unsaved: Map<string, RunnerStatus>) {
    this.path = path;
    this.#unsaved = unsaved;
  }

  /** Which pod this is, or `undefined` if the directory does not exist. Throws if its format is newer than this library. */
  record(): Promise<PodRecord | undefined> {
    return readRecord(this.path);
  }

  /** The pod with all updates so far, or `undefined` once it has ended and its secrets are removed. */
  resolved(): Promise<ResolvedPod | undefined> {
    return readResolved(this.path);
  }

  /** Says how to run the pod. Call it before the runner starts. */
  writePlan(plan: RunPlan): Promise<void> {
    return writeAtomically(join(this.path, FILES.plan), JSON.stringify(plan));
  }

  /**
   * The command that runs the pod; however often it is started, the pod runs once. It exits 0 unless the runner itself fails.
   * SIGURG (the time limit is near) and SIGTERM (the job is being ended) stop the pod gracefully, with a `failure`.
   * `PODFERRY_HOST` in its env is the host's name to report, where the batch system has a name of its own for it.
   */
  runnerCommand(node: string = process.execPath): [string, ...string[]] {
    return [node, fileURLToPath(new URL('../../runner/runner.cjs', import.meta.url)), this.path];
  }

  /** Who has the right to run the pod, if anyone has yet. */
  claimant(): Promise<Claim | undefined> {
    return readFresh<Claim>(this.path, FILES.claim);
  }

  /** Makes sure that no runner starts from now on. False means that one has started already. */
  async preventStart(): Promise<boolean> {
    const own: Claim = { by: 'executor', id: uniqueSuffix() };
    const winner =
      (await this.claimant()) ??
      (await writeOnce(join(this.path, FILES.claim), JSON.stringify(own)).then(
        (text) => JSON.parse(text) as Claim,
        ifAbsent,
      ));
    return winner?.by !== 'runner';
  }

  /** The runner's latest word, or `undefined` before its first. A runner that was killed leaves one that is not `done`. */
  async status(): Promise<RunnerStatus | undefined> {
    const stored = await readFresh<RunnerStatus>(this.path, FILES.status);
    const sent = this.#unsaved.get(basename(this.path));
    return sent && sent.revision > (stored?.revision ?? 0) ? sent : stored;
  }

  /** Stores changed volumes and containers, and tells the runner. It does nothing once the pod has ended. */
  async update(update: PodUpdate): Promise<void> {
    await writeUpdate(this.path, update).catch(ifAbsent);
    await this.#runner()
      .then((runner) => runner.refresh())
      .catch(ignore);
  }

  /** Has the runner end the pod gracefully; one that starts later starts no container. A repeat can only bring the deadline forward. */
  async stop(graceSeconds: number): Promise<void> {
    const failure = await this.#recordStop(graceSeconds).then(ignore, (error: Error) => error);
    // Either way is enough: the disk may be full, or the runner out of reach.
    await this.#runner()
      .then((runner) => runner.stop(graceSeconds))
      .catch(() => {
        if (failure) throw failure;
      });
  }

  /** A container's log. Following ends with that run, or once `removeSecrets` or `remove` has marked the pod as over. */
  logs(container: string, options: LogOptions): Promise<Readable> {
    return openLog(join(this.path, FILES.logs, fileName(container)), options, async () => {
      const report = (await this.status())?.containers.find(({ name }) => name === container);
      const isRunning =
        report !== undefined && 'running' in report.state && (report.restartCount ?? 0) === options.attempt;
      return isRunning && (await this.#key()) !== undefined;
    });
  }

  /** As `Provider.exec`. */
  async exec(container: string, command: string[], streams: Streams, signal: AbortSignal): Promise<number> {
    return (await this.#runner()).exec(container, command, streams, signal);
  }

  /** As `Provider.attach`. */
  async attach(container: string, streams: Streams, signal: AbortSignal): Promise<void> {
    return (await this.#runner()).attach(container, streams, signal);
  }

  /** As `Provider.portForward`. */
  async portForward(port: number): Promise<Duplex> {
    return (await this.#runner()).portForward(port);
  }

  /** Measures the running containers. Throws `NotFound` if the pod is not running. */
  async stats(): Promise<ContainerStats[]> {
    return (await this.#runner()).stats();
  }

  /** Removes what the runner removes as it ends. Call it when the job is over, in case the runner was killed or never ran. */
  removeSecrets(): Promise<void> {
    return removeTree(join(this.path, FILES.secret));
  }

  /** Removes the directory, if it exists. A runner that still lives kills its containers and exits. */
  async remove(): Promise<void> {
    const runner = await this.#runner().catch(ignore);
    const old = join(dirname(this.path), `.old-${uniqueSuffix()}`);
    await rename(this.path, old).catch(ifAbsent);
    this.#unsaved.delete(basename(this.path));
    await runner?.abandon().catch(ignore);
    await removeTree(old);
  }

  async #recordStop(graceSeconds: number): Promise<void> {
    const request: StopRequest = { graceSeconds, deadlineMs: Date.now() + graceSeconds * 1000 };
    const earlier = await readFresh<StopRequest>(this.path, FILES.stop);
    if (earlier && earlier.deadlineMs <= request.deadlineMs) return;
    await writeAtomically(join(this.path, FILES.stop), JSON.stringify(request)).catch(ifAbsent);
  }

  #key(): Promise<string | undefined> {
    return readFile(join(this.path, FILES.key), 'utf8').catch(ifAbsent);
  }

  async #runner(): Promise<RunnerClient> {
    const [status, key] = await Promise.all([this.status(), this.#key()]);
    if (!status?.endpoint || status.done || key === undefined)
      throw new ProviderError('NotFound', 'the pod is not running');
    return new RunnerClient(status.endpoint, key);
  }
}
