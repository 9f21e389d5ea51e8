// Runs in a worker thread. Plays the scenario that `workerData` names by a driven clock, and posts what it saw.
import { parentPort, workerData } from 'node:worker_threads';
import fc from 'fast-check';
import { exited, running } from '../../reliability/backend.js';
import { condition, doubt } from '../../reliability/conditions.js';
import { clock } from './clock.js';
import { World } from './world.js';

const PUSHING = ['backendId', 'features', 'watchPods'];

async function startWorld(hooks) {
  const world = new World({ hooks, slowestMs: 0 });
  await clock.tickAsync(1000);
  return world;
}

const queued = (message) => ({ waiting: { reason: 'Queued', message } });

/** Reports that are right but for one value, wherever that is, and reports of any other shape. */
function anyReport({ uid, namespace, name }) {
  const anything = fc.anything({ withDate: true, withBigInt: true, withNullPrototype: true, maxDepth: 2 });
  const or = (right) => fc.oneof({ weight: 6, arbitrary: right }, anything);
  const some = (shape) => or(fc.record(shape, { requiredKeys: [] }));
  const text = or(fc.string());
  const time = or(fc.date().map((date) => date.toJSON()));
  const end = or(fc.record({ exitCode: or(fc.integer()), reason: text, startedAt: time, finishedAt: time }));
  const state = fc.oneof(
    some({ terminated: end }),
    some({ running: some({ startedAt: time }) }),
    some({ waiting: text }),
  );
  const container = fc.record({
    name: or(fc.constant('main')),
    state,
    restartCount: or(fc.nat()),
    lastTermination: end,
  });
  const cause = { reason: text, message: text };
  const event = fc.record({ ...cause, type: or(fc.constant('Normal')), sequence: or(fc.nat()) });
  const fields = {
    uid: or(fc.constant(uid)),
    namespace: or(fc.constant(namespace)),
    name: or(fc.constant(name)),
    containers: or(fc.array(or(container), { maxLength: 2 })),
    details: or(fc.dictionary(fc.string(), text)),
    events: or(fc.array(event, { maxLength: 2 })),
    waiting: some(cause),
    failure: some(cause),
    podIP: text,
    done: or(fc.boolean()),
  };
  return or(fc.record(fields, { requiredKeys: ['uid', 'namespace', 'name', 'containers'] }));
}

const SCENARIOS = {
  async intoQueue() {
    const world = await startWorld(PUSHING);
    const report = (fields) => world.backend.set(world.backend.started[0], fields);
    world.backend.firstReport = () => ({});
    const steps = [
      [() => world.create('a', false), 300],
      [() => report({ id: 'job 1', details: { 'job-id': '1' } }), 300],
      [() => report(queued('queued')), 500],
      [() => report({ waiting: undefined, host: 'c1' }), 500],
      [() => report({ containers: [running()] }), 20],
    ];
    const shown = [];
    for (const [step, waitMs] of steps) {
      step();
      await clock.tickAsync(waitMs);
      const pod = world.api.pods.get('a');
      const { phase, message } = pod.status;
      shown.push([message ? `${phase}: ${message}` : phase, condition(pod, 'podferry/HandedOver')?.message]);
    }
    return { shown, writes: world.api.statusWrites };
  },

  async shiftingEstimates() {
    const world = await startWorld(PUSHING);
    const { api, backend } = world;
    const tellAll = (message) => backend.started.forEach((pod) => backend.set(pod, queued(message)));
    const messages = () => [...new Set([...api.pods.values()].map(({ status }) => status.message))];
    const costOf = async (act) => {
      const before = { writes: api.statusWrites, events: world.events.length };
      await act();
      return { writes: api.statusWrites - before.writes, events: world.events.length - before.events };
    };
    backend.firstReport = () => queued('Priority, expected at 10:00');
    for (let index = 0; index < 100; index += 1) world.create(`p${index}`, false);
    await clock.tickAsync(60_000);
    const shifts = await costOf(async () => {
      for (let minute = 10; minute < 16; minute += 1) {
        tellAll(`Priority, expected at 10:${minute}`);
        await clock.tickAsync(10_000);
      }
    });
    await clock.tickAsync(600_000);
    const settled = messages();
    const restart = await costOf(async () => {
      world.keepNodes(0);
      world.startNode();
      await clock.tickAsync(10_000);
      world.faults.provider = 1;
      backend.reports.forEach((report) => backend.set(report, { unknown: true }));
      await clock.tickAsync(8000);
      world.faults.provider = 0;
      backend.reports.forEach((report) => backend.set(report, { unknown: false }));
      await clock.tickAsync(60_000);
    });
    tellAll('JobHeldAdmin');
    await clock.tickAsync(4000);
    return { shifts, settled, restart, held: messages() };
  },

  async doubts() {
    const world = await startWorld(['backendId']);
    const seen = {};
    const look = async (when, waitMs) => {
      await clock.tickAsync(waitMs);
      const pod = world.api.pods.get('a');
      seen[when] = [pod.status.phase, doubt(pod)?.message.replace(/.*as it was: /, '')];
    };
    world.backend.firstReport = () => ({ containers: [running()] });
    world.create('a', false);
    await clock.tickAsync(3000);
    world.backend.set(world.backend.started[0], { unknown: true, waiting: { reason: 'Hung', message: 'disk hangs' } });
    await look('unknownBriefly', 5000);
    await look('unknownForLong', 600_000);
    world.backend.set(world.backend.started[0], { unknown: false, waiting: undefined });
    await look('known', 3000);
    world.faults.provider = 1;
    await look('silentBriefly', 12_000);
    await look('silentForLong', 600_000);
    return { seen, warnings: world.events.filter(({ type }) => type === 'Warning').map(({ reason }) => reason) };
  },

  async verdictAfterRestart() {
    const world = await startWorld(PUSHING);
    world.backend.firstReport = () => ({ containers: [exited(137)], done: false });
    world.create('a', false);
    await clock.tickAsync(3000);
    world.faults.provider = 1;
    world.backend.before.watchPods = () => Promise.reject(new Error('not yet'));
    world.keepNodes(0);
    world.startNode();
    await clock.tickAsync(3000);
    world.faults.provider = 0;
    const failure = { reason: 'Preempted', message: 'it was preempted', disruption: true };
    world.backend.set(world.backend.started[0], { done: true, failure });
    await clock.tickAsync(10_000);
    const pod = world.api.pods.get('a');
    return [pod.status.reason, condition(pod, 'DisruptionTarget')?.status];
  },

  async tolerations() {
    const world = await startWorld(PUSHING);
    const isLifted = (name) => world.api.pods.get(name).spec.tolerations !== undefined;
    world.create('short', false);
    world.create('long', false);
    await clock.tickAsync(35_000);
    world.progress('short');
    world.progress('short', 0);
    await clock.tickAsync(20_000);
    return { short: isLifted('short'), long: isLifted('long') };
  },

  async lateRight() {
    const world = await startWorld(PUSHING);
    world.api.mayEditPods = false;
    world.create('a', false);
    await clock.tickAsync(3_600_000);
    world.api.mayEditPods = true;
    await clock.tickAsync(610_000);
    const warnings = world.events.filter(({ type }) => type === 'Warning').map(({ reason }) => reason);
    return { warnings, isLifted: world.api.pods.get('a').spec.tolerations !== undefined };
  },

  /** Plays a ReplicaSet of two, whose pods fail at once. Gives the second at which each one started. */
  async failingReplicas() {
    const world = await startWorld([]);
    const began = Date.now();
    const starts = [];
    const owned = { restartPolicy: 'Always', ownerReferences: [{ uid: 'set', controller: true }] };
    world.backend.firstReport = () => {
      starts.push((Date.now() - began) / 1000);
      return { containers: [exited(1)] };
    };
    while (Date.now() - began < 1_000_000) {
      const live = [...world.api.pods.values()].filter(({ status }) => status.phase !== 'Failed');
      if (live.length < 2) world.create(`p${world.api.pods.size}`, false, owned);
      await clock.tickAsync(live.length < 1 ? 0 : 500);
    }
    return { starts, reasons: [...new Set(world.events.map(({ reason }) => reason))] };
  },

  async anyReports() {
    let checked = 0;
    const bad = { uid: 'uid-1', namespace: 'ns', name: 'bad' };
    const play = async (pushes, reports) => {
      const world = await startWorld(pushes ? PUSHING : ['backendId']);
      world.create('bad', false);
      world.create('good', false);
      await clock.tickAsync(2000);
      for (const report of reports) {
        world.backend.say(bad.uid, report);
        await clock.tickAsync(1500);
      }
      world.progress('good');
      world.progress('good', 0);
      await clock.tickAsync(2000);
      const { phase } = world.api.pods.get('good').status;
      const stopped = world.stop();
      await clock.tickAsync(5000);
      await stopped;
      const failures = world.logged.filter((message) => /cannot (list|write)/.test(message));
      if (phase !== 'Succeeded' || failures.length > 0) throw new Error(`the other pod is ${phase}: ${failures}`);
      checked += reports.length;
    };
    const reports = fc.array(anyReport(bad), { minLength: 1, maxLength: 4 });
    await fc.assert(fc.asyncProperty(fc.boolean(), reports, play), {
      seed: 1,
      numRuns: 400,
      includeErrorInReport: true,
    });
    return checked;
  },
};

parentPort.postMessage(await SCENARIOS[workerData]());
