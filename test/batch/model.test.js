import { expect } from 'chai';
import fc from 'fast-check';
import { nextStep, unwantedJobs, urgencyOf } from '#lib/batch/job/next-step.js';
import { NEW_POD, observe } from '#lib/batch/job/state.js';
import { HEARTBEAT_MS } from '#lib/pod-dir/heartbeat.js';

const OWN = '1';
const DUPLICATE = '2';
const FAILED = { reason: 'JobFailed', message: 'it failed' };
const CANCELLED = { reason: 'Cancelled', message: 'it was cancelled' };

const statusOf = (revision, exitCode) => ({
  revision,
  done: exitCode !== undefined,
  containers: [{ name: 'main', state: exitCode === undefined ? { running: {} } : { terminated: { exitCode } } }],
});

/** One pod as it really is, and an executor that learns of it only through answers that may be partial or wrong. */
class World {
  now = 0;
  job = 'queued';
  duplicate;
  runner = 'absent';
  heartbeat;
  status;

  constructor(hasDuplicate) {
    this.duplicate = hasDuplicate ? 'queued' : 'forgotten';
    this.restart();
  }

  get isHealthy() {
    return this.job === 'queued' || this.runner === 'alive';
  }

  start() {
    if (this.job !== 'queued') return;
    Object.assign(this, { job: 'running', runner: 'alive', heartbeat: this.now, status: statusOf(1) });
  }

  finish(exitCode) {
    if (this.runner === 'alive') Object.assign(this, { job: 'ended', runner: 'done', status: statusOf(2, exitCode) });
  }

  crash() {
    if (!this.isHealthy) return;
    // With a duplicate in the queue, a pod whose own job died unstarted would rightly go on.
    if (this.runner === 'absent') this.duplicate = 'forgotten';
    Object.assign(this, { job: 'ended', cause: FAILED, runner: this.runner === 'alive' ? 'dead' : 'absent' });
  }

  forget() {
    if (this.job === 'ended') this.job = 'forgotten';
  }

  wait(ms) {
    this.now += ms;
    if (this.runner === 'alive')
      this.heartbeat += Math.floor((this.now - this.heartbeat) / HEARTBEAT_MS) * HEARTBEAT_MS;
  }

  restart() {
    const ending = this.state?.ending;
    this.state = NEW_POD;
    this.#readFiles(ending);
  }

  /** A queued job that Slurm says has ended is over by definition, so that lie is told only of running ones. */
  list(answer) {
    const own = this.#row();
    const isAlive = this.runner === 'alive';
    const lies = { stale: { state: 'queued' }, ended: { state: 'ended', cause: FAILED } };
    const rows = [
      !['empty', 'cut own'].includes(answer) && own && { ...own, ...(isAlive && lies[answer]) },
      !['empty', 'cut other'].includes(answer) && this.duplicate !== 'forgotten' && this.#duplicateRow(),
    ];
    const jobs = rows.filter(Boolean);
    this.wait(1);
    this.#take({ saw: 'listing', jobs, begunAt: this.now, canFind: true });
    for (const { id } of unwantedJobs(this.state, jobs, this.now)) {
      if (id === DUPLICATE) this.#cancelDuplicate();
      else expect(this.isHealthy, 'a healthy job was cancelled').to.equal(false);
    }
  }

  /** Takes the next step, as `PodJob` and `Follower` do. */
  step(answer) {
    const step = nextStep(this.state);
    const at = this.now;
    if (answer === 'fails') return this.#take({ saw: 'unreadable' });
    if (step.do === 'find') {
      const job = answer === 'denies' && this.runner === 'alive' ? undefined : this.#row();
      return this.#take({ saw: 'found', id: step.id, job, begunAt: at });
    }
    if (step.do === 'recall') return this.#take({ saw: 'recalled', id: step.id, job: undefined, begunAt: at });
    this.#readFiles();
    if (step.do === 'check-runner') {
      this.#take({ saw: 'runner', heartbeat: this.heartbeat, hasAnswered: false, begunAt: at, at });
    }
    if (!['withdraw', 'conclude'].includes(nextStep(this.state).do)) return;
    expect(this.isHealthy, 'a healthy pod was ended').to.equal(false);
    this.#take({ saw: 'ending', ending: { failure: this.runner === 'done' ? undefined : FAILED } });
  }

  #cancelDuplicate() {
    const couldWin = this.runner === 'absent' && !this.state.ending;
    expect(couldWin, 'a duplicate was cancelled that could still run the pod').to.equal(false);
    this.duplicate = 'ended';
  }

  #row() {
    return this.job === 'forgotten' ? undefined : { id: OWN, directory: '', state: this.job, cause: this.cause };
  }

  #duplicateRow() {
    const cause = this.duplicate === 'ended' ? CANCELLED : undefined;
    return { id: DUPLICATE, directory: '', state: this.duplicate, cause };
  }

  #readFiles(ending) {
    const isClaimed = this.runner !== 'absent';
    const stored = { isSubmissionBegun: true, id: OWN, retired: [], isClaimed, status: this.status, ending };
    this.#take({ saw: 'files', stored, at: this.now });
  }

  #take(seen) {
    const { ending } = this.state;
    this.state = observe(this.state, seen);
    if (ending) expect(this.state.ending, 'an ending is final').to.equal(ending);
  }
}

const move = (name, argument = fc.constant()) => fc.tuple(fc.constant(name), argument);
const moves = fc.oneof(
  { weight: 8, arbitrary: move('list', fc.constantFrom('true', 'empty', 'cut own', 'cut other', 'stale', 'ended')) },
  { weight: 8, arbitrary: move('step', fc.constantFrom('true', 'true', 'denies', 'fails')) },
  { weight: 5, arbitrary: move('wait', fc.constantFrom(100, 5000, 30_000, 600_000)) },
  { weight: 2, arbitrary: move('start') },
  { weight: 1, arbitrary: fc.oneof(move('finish', fc.constantFrom(0, 137)), move('crash'), move('forget')) },
  { weight: 1, arbitrary: move('restart') },
);

describe("a batch pod's state", () => {
  it('never ends or cancels a healthy pod, whatever is answered, and ends any other once answers are true', () => {
    const property = fc.property(fc.boolean(), fc.array(moves, { maxLength: 80, size: 'max' }), (twice, played) => {
      const world = new World(twice);
      for (const [name, argument] of played) world[name](argument);
      for (let round = 0; round < 8; round++) {
        world.wait(30_000);
        world.list('true');
        world.step('true');
      }
      expect(world.state.ending === undefined).to.equal(world.isHealthy);
      expect(urgencyOf(world.state)).to.equal(world.isHealthy ? 'routine' : 'never');
    });
    fc.assert(property, { seed: Number(process.env.MODEL_SEED ?? 1), numRuns: Number(process.env.MODEL_RUNS ?? 1000) });
  });

  it('takes a job that cannot be asked for by id as gone only after a minute of listings without it', () => {
    let state = observe(NEW_POD, { saw: 'submitted', id: OWN, at: 0 });
    const steps = [1000, 2000, 30_000, 60_000, 61_000].map((begunAt) => {
      state = observe(state, { saw: 'listing', jobs: [], begunAt, canFind: false });
      return state.job.is;
    });
    expect(steps).to.eql(['missing', 'missing', 'missing', 'missing', 'forgotten']);
  });
});
