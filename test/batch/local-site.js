import { spawn } from 'node:child_process';
import { closeSync, existsSync, mkdirSync, openSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { silentLogger } from '#lib/common/logger.js';
import { BatchProvider } from 'podferry/runner';
import { tempDir, until } from '../support/index.js';
import { isRunning, OWNER, podOf } from '../slurm/site.js';

const FAILED = { reason: 'JobFailed', message: 'the job failed' };

/** A batch system whose jobs are local processes, and whose answers a test can bend. Jobs wait for `start`. */
export class LocalQueue {
  name = 'Local';
  /** By id. */
  jobs = new Map();
  submissions = [];
  cancelled = [];
  listings = 0;
  questions = 0;
  bendListing = (jobs) => jobs;
  bendAnswer = (job) => job;
  #children = new Map();

  settings() {
    return { address: '127.0.0.1', ...this.moreSettings };
  }

  async submit(submission) {
    const id = String(this.submissions.push(submission));
    const cause = { reason: 'Queued', message: `job ${id} is queued` };
    this.jobs.set(id, { id, directory: submission.directory, state: 'queued', cause });
    return id;
  }

  async list() {
    this.listings++;
    return this.bendListing([...this.jobs.values()]);
  }

  async find({ id }) {
    this.questions++;
    return this.bendAnswer(this.jobs.get(id));
  }

  async cancel(ids) {
    for (const id of ids) {
      this.cancelled.push(id);
      if (this.#children.has(id)) this.#children.get(id).kill();
      else this.change(id, { state: 'ended', cause: { reason: 'Cancelled', message: 'the job was cancelled' } });
    }
  }

  change(id, fields) {
    if (this.jobs.has(id)) this.jobs.set(id, { ...this.jobs.get(id), ...fields });
  }

  /** As with Slurm, a job that cannot open its output fails. */
  start(id) {
    const { command, outputFile } = this.submissions[id - 1];
    const [program, ...args] = command();
    let output;
    try {
      output = openSync(outputFile, 'a');
    } catch {
      return this.change(id, { state: 'ended', cause: FAILED });
    }
    const child = spawn(program, args, { cwd: '/', stdio: ['ignore', output, output] });
    closeSync(output);
    this.#children.set(id, child);
    this.change(id, { state: 'running', host: 'here', cause: undefined });
    child.on('exit', (code) => {
      this.#children.delete(id);
      if (this.jobs.get(id)?.state !== 'running') return;
      this.change(id, { state: 'ended', cause: code === 0 ? undefined : FAILED });
    });
  }

  kill(id) {
    this.#children.get(id)?.kill('SIGKILL');
  }
}

/** A `BatchProvider` without images on a `LocalQueue`. */
export class LocalSite {
  dir = tempDir();
  directory = join(this.dir, 'state');
  shared = join(this.dir, 'shared');
  queue = new LocalQueue();
  /** What the provider has logged at `info` and above. */
  log = [];

  constructor(options) {
    mkdirSync(this.shared);
    const record = (message, fields) => this.log.push({ message, fields });
    const logger = { ...silentLogger, info: record, warn: record, error: record };
    const more = typeof options === 'function' ? options(this) : options;
    this.options = { directory: this.directory, pollSeconds: 0.1, executorAddress: '127.0.0.1', logger, ...more };
    this.provider = new BatchProvider(this.queue, this.options);
  }

  async restart(options) {
    await this.provider.close();
    this.provider = new BatchProvider(this.queue, { ...this.options, ...options });
  }

  ctx(more) {
    const signal = AbortSignal.timeout(60_000);
    return { owner: OWNER, signal, logger: silentLogger, event() {}, handedOver: [], ...more };
  }

  /** A pod that counts its runs, and exits with 7 after `finish`. */
  pod(options) {
    const script = `echo >> "${this.shared}/$POD"; until [ -e "${this.shared}/go" ]; do sleep 0.2; done; exit 7`;
    const pod = podOf({ script, ...options });
    pod.containers[0].env.POD = pod.uid;
    return pod;
  }

  finish() {
    writeFileSync(join(this.shared, 'go'), '');
  }

  runs(pod) {
    const file = join(this.shared, pod.uid);
    return existsSync(file) ? readFileSync(file).length : 0;
  }

  async create(pod = this.pod()) {
    await this.provider.createPod(pod, this.ctx());
    return pod;
  }

  async queued(pod) {
    const created = await this.create(pod);
    await this.wait(created, ({ waiting }) => waiting?.reason === 'Queued');
    return created;
  }

  async running(pod) {
    const created = await this.queued(pod);
    this.queue.start(this.idOf(created));
    await this.wait(created, isRunning);
    return created;
  }

  /** Of its latest job. */
  idOf({ uid }) {
    return String(this.queue.submissions.findLastIndex(({ pod }) => pod.uid === uid) + 1);
  }

  pathOf(pod, file = '') {
    return join(this.queue.submissions[this.idOf(pod) - 1].directory, file);
  }

  async report(pod) {
    const reports = await this.provider.listPods(this.ctx({ handedOver: [pod] }));
    return reports.find(({ uid }) => uid === pod.uid);
  }

  wait(pod, test) {
    let last;
    const look = async () => {
      last = await this.report(pod);
      return last && test(last) && last;
    };
    return until(() => `${test.name || test} with ${JSON.stringify(last)}`, look);
  }

  async afterListings(count) {
    const wanted = this.queue.listings + count;
    await until(`${count} listings`, () => this.queue.listings > wanted);
  }

  async close() {
    await this.provider.close();
    for (const id of this.queue.jobs.keys()) this.queue.kill(id);
  }
}

/** A test's body that runs on a new site. */
export const onLocalSite = (options, work) => async () => {
  const site = new LocalSite(options);
  try {
    await work(site);
  } finally {
    await site.close();
  }
};

export const failureOf = (promise) =>
  promise.then(
    () => Promise.reject(new Error('it succeeded')),
    (error) => error,
  );
