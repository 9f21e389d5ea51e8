import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import { expect } from 'chai';

const runs = Number(process.env.MODEL_RUNS ?? 300);
const seed = Number(process.env.MODEL_SEED ?? 1);

async function play(scenario) {
  const worker = new Worker(new URL('model/scenarios.js', import.meta.url), { workerData: scenario });
  const [seen] = await once(worker, 'message');
  await worker.terminate();
  return seen;
}

describe('the pod controller, against a model', () => {
  it('runs each pod once, leaves no orphan and gets none stuck, whatever the order of events and faults', async () => {
    const worker = new Worker(new URL('model/run.js', import.meta.url), {
      workerData: { seed, runs, settleMs: 75_000 },
    });
    const [totals] = await once(worker, 'message');
    expect(totals.runs).to.equal(runs);
    expect(totals.starts).to.be.above(runs);
  }).timeout(runs * 1000);

  it('lets no report of any shape crash the node or stall another pod', async () => {
    expect(await play('anyReports')).to.be.above(400);
  }).timeout(120_000);

  it('lets the steps into a queue share a write, and does not hold back a start', async () => {
    const { shown, writes } = await play('intoQueue');
    expect(shown).to.deep.equal([
      ['Pending', undefined],
      ['Pending', undefined],
      ['Pending: queued', 'job 1'],
      ['Pending: queued', 'job 1'],
      ['Running', 'job 1 on c1'],
    ]);
    expect(writes).to.equal(2);
  });

  it('spreads out revised estimates, writes nothing for a restart, and shows a new cause at once', async () => {
    const { shifts, settled, restart, held } = await play('shiftingEstimates');
    expect(shifts.writes).to.be.within(1, 15);
    expect([shifts.events, restart.writes]).to.deep.equal([0, 0]);
    expect([settled, held]).to.deep.equal([['Priority, expected at 10:15'], ['JobHeldAdmin']]);
  });

  it('says what is unknown once that lasts, and never takes it for an end', async () => {
    const { seen, warnings } = await play('doubts');
    expect(seen).to.deep.equal({
      unknownBriefly: ['Running', undefined],
      unknownForLong: ['Running', 'disk hangs'],
      known: ['Running', undefined],
      silentBriefly: ['Running', undefined],
      silentForLong: ['Running', 'injected'],
    });
    expect(warnings).to.include.members(['Hung', 'BackendUnavailable']);
  });

  it("waits across a restart for the backend's word on why a pod's containers ended", async () => {
    expect(await play('verdictAfterRestart')).to.deep.equal(['Preempted', 'True']);
  });

  it('lifts tolerations within a minute, but not those of a pod that ends sooner', async () => {
    expect(await play('tolerations')).to.deep.equal({ short: false, long: true });
  });

  it('warns once where it may not lift them, and lifts them when it is given the right', async () => {
    expect(await play('lateRight')).to.deep.equal({ warnings: ['EvictableDuringOutage'], isLifted: true });
  });

  it("replaces pods that keep failing at a kubelet's pace, counting replicas once", async () => {
    const { starts, reasons } = await play('failingReplicas');
    const rounds = starts.filter((_, index) => index % 2 === 0);
    const waits = rounds.slice(1).map((second, index) => Math.floor((second - rounds[index]) / 10) * 10);
    expect(waits).to.deep.equal([10, 20, 40, 80, 160, 300, 300]);
    expect(reasons).to.include('CrashLoopBackOff');
  });
});
