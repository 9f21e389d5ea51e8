import { realpath, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { messageOf } from '../../common/logger.js';
import { retry } from '../../common/retry.js';
import { pause } from '../../common/time.js';
import { errnoOf } from '../../pod-dir/files.js';
import { FILES, type RunnerStatus } from '../../pod-dir/format.js';
import { startHeartbeat } from '../../pod-dir/heartbeat.js';
import { isRemoved, readMarker } from '../../pod-dir/marker.js';
import type { Failure } from '../../provider/index.js';
import { assemble } from '../host-side.js';
import { hostAddress } from '../ports/host-address.js';
import { awaitRemoval, claimant } from './claim.js';
import { HostedPod } from './hosted-pod.js';
import { readOrders } from './inbox.js';
import { jobFacts } from './job-facts.js';
import { Publisher } from './publisher.js';
import { StatusBoard } from './status-board.js';
import { isFolderAway, isStorageTrouble, storageCause } from './storage-trouble.js';
import { waitAtMost } from './waiting.js';

const STORAGE_RETRY = { firstMs: 250, maxMs: 2000 };
/**
 * The first status waits for this share of the time that the start took, which is longer on a busy host.
 * A pod that ends meanwhile costs the executor and the API server one status, and not two.
 */
const GATHERING = { shareOfStart: 0.25, longestMs: 1000 };
/** The last status waits so long for the secrets to go. The executor removes what is left. */
const SECRETS_MS = 1000;
/** After the last status is written, the job is kept so long for logs that the disk has not taken. */
const LATE_LOGS_MS = 120_000;

/** How the runner ends. */
export interface RunnerOutcome {
  /** Whether it did its work, whatever became of the pod. */
  isWell: boolean;
  /** A call to the disk has not returned. */
  isStuck?: boolean;
}

/** Runs the pod of one directory, from the claim to the last status. */
export class PodRunner {
  readonly #directory: string;
  readonly #facts = jobFacts();
  readonly #publisher: Publisher;
  readonly #board = new StatusBoard((status) => this.#publish(status));
  /** Aborts once the directory is known to be gone for good. */
  readonly #removed = new AbortController();
  /** Aborts when there is no more point in starting the pod. */
  readonly #givenUp = new AbortController();
  readonly #done = new AbortController();
  #hasClaim = false;
  #failureBeforeClaim: Failure | undefined;
  #isFirstStatus = true;
  #pod: HostedPod | undefined;
  #secretsRemoved: Promise<void> | undefined;
  #isWarned = false;
  #hasCrashed = false;

  constructor(directory: string) {
    this.#directory = directory;
    this.#publisher = new Publisher(directory, this.#removed.signal);
  }

  /** It throws if it cannot even claim the directory. */
  async run(): Promise<RunnerOutcome> {
    this.#hasClaim = await this.#claim();
    if (!this.#hasClaim) {
      console.error('podferry: this pod has been run or withdrawn already');
      return { isWell: true };
    }
    if (this.#failureBeforeClaim) this.#fail(this.#failureBeforeClaim);
    startHeartbeat(this.#directory);
    void this.#watchForRemoval();
    await this.#runPod().catch((error: unknown) => this.crash(error));
    // Without waiting in between, so that the last exit code and `done` go out as one status.
    this.#secretsRemoved = this.#removeSecrets();
    this.#board.set({ done: true, waiting: undefined });
    this.#done.abort();
    await this.#board.flush();
    await Promise.all([this.#publisher.close(), this.#pod?.close()]);
    // The secrets again, as the folder may have been away the first time.
    const written = Promise.all([this.#removeSecrets(), this.#pod?.logs.synced()]);
    const isWritten = await waitAtMost(LATE_LOGS_MS, written, this.#removed.signal);
    return { isWell: !this.#hasCrashed, isStuck: !isWritten && !(await waitAtMost(SECRETS_MS, written)) };
  }

  /** Something outside is ending the job. */
  terminate(signal: string): void {
    const message = `The pod's job was ended from outside, by ${signal}`;
    this.#fail({ reason: 'Terminated', message, disruption: true });
    this.#givenUp.abort();
    this.#pod?.stop();
  }

  /** The batch system says that the time limit is near. */
  warn(): void {
    if (!this.#isWarned) void this.#pod?.stopBeforeTimeLimit();
    this.#isWarned = true;
  }

  /** The runner itself has failed, so the pod cannot go on. */
  crash(error: unknown): void {
    console.error(`podferry: ${messageOf(error)}`);
    this.#hasCrashed = true;
    this.#fail({ reason: 'RunnerFailed', message: messageOf(error) });
    this.#givenUp.abort();
    this.#pod?.kill();
  }

  /** Without the claim, a status could replace that of the runner that has it. */
  #fail(failure: Failure): void {
    if (this.#hasClaim) this.#board.fail(failure);
    else this.#failureBeforeClaim ??= failure;
  }

  async #publish(status: RunnerStatus): Promise<void> {
    const mayGather = this.#isFirstStatus && status.containers.length > 0;
    this.#isFirstStatus = false;
    if (mayGather) {
      await pause(Math.min(GATHERING.longestMs, GATHERING.shareOfStart * 1000 * process.uptime()), this.#done.signal);
      // The board goes on to publish the later one.
      if (status !== this.#board.status) return;
    }
    if (status.done && this.#secretsRemoved) await waitAtMost(SECRETS_MS, this.#secretsRemoved);
    await this.#publisher.publish({ ...status, ...this.#facts, podIP: this.#pod?.podIP });
  }

  /** A job that has waited its turn in the queue is not given up for a disk that is full or away. */
  #claim(): Promise<boolean> {
    const onFailure = async (error: unknown, failures: number): Promise<void> => {
      const isPassing = isStorageTrouble(error) || errnoOf(error) === 'ENOENT';
      if (!isPassing || this.#givenUp.signal.aborted) throw error;
      if (await isRemoved(this.#directory)) throw new Error(`${this.#directory} is gone: the pod was deleted`);
      const cause = storageCause(error);
      if (failures === 1) console.error(`podferry: ${cause.message}`);
      await this.#publisher.announceWait(this.#facts.host, cause);
    };
    return retry(claimant(this.#directory, this.#facts.host), { ...STORAGE_RETRY, onFailure });
  }

  async #watchForRemoval(): Promise<void> {
    const marker = await readMarker(dirname(this.#directory)).catch(() => undefined);
    await awaitRemoval(this.#directory, marker?.id);
    this.#abandon();
  }

  #abandon(): void {
    this.#removed.abort();
    this.#givenUp.abort();
    this.#pod?.kill();
  }

  async #runPod(): Promise<void> {
    const onFailure = async (error: unknown): Promise<void> => {
      if (!isStorageTrouble(error) && !(await isFolderAway(this.#directory))) throw error;
      const waiting = storageCause(error);
      if (waiting.reason !== this.#board.status.waiting?.reason) this.#board.set({ waiting });
    };
    const shouldRetry = (): boolean => !this.#givenUp.signal.aborted;
    try {
      this.#pod = await retry(() => this.#load(), { ...STORAGE_RETRY, onFailure, shouldRetry });
    } catch (error) {
      if (this.#givenUp.signal.aborted) return;
      throw error;
    }
    if (this.#givenUp.signal.aborted) this.#pod.kill();
    if (this.#isWarned) void this.#pod.stopBeforeTimeLimit();
    await this.#pod.run();
  }

  async #load(): Promise<HostedPod> {
    const [directory, orders] = await Promise.all([realpath(this.#directory), readOrders(this.#directory)]);
    const address = orders.plan.address ?? (await hostAddress());
    return new HostedPod({
      directory,
      orders,
      hostAddress: address,
      host: await assemble(directory, orders.plan, orders.resolved, address),
      board: this.#board,
      publisher: this.#publisher,
      onAbandon: () => this.#abandon(),
    });
  }

  async #removeSecrets(): Promise<void> {
    try {
      await rm(join(this.#directory, FILES.secret), { recursive: true, force: true });
    } catch (error) {
      console.error(`podferry: the executor will have to remove the pod's secrets: ${messageOf(error)}`);
    }
  }
}
