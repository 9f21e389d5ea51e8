import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import { expect } from 'chai';

const runs = Number(process.env.MODEL_RUNS ?? 300);
const seed = Number(process.env.MODEL_SEED ?? 1);

describe('the pod controller, against a model', () => {
  it('runs each pod once, leaves no orphan and gets none stuck, whatever the order of events and faults', async () => {
    const worker = new Worker(new URL('model/run.js', import.meta.url), {
      workerData: { seed, runs, settleMs: 75_000 },
    });
    const [totals] = await once(worker, 'message');
    expect(totals.runs).to.equal(runs);
    expect(totals.starts).to.be.above(runs);
  }).timeout(runs * 1000);

  it('lets the steps into a queue share a write, and does not hold back a start', async () => {
    const [shown] = await once(new Worker(new URL('model/writes.js', import.meta.url)), 'message');
    expect(shown).to.deep.equal([
      ['Pending', 'unwritten'],
      ['Pending', 'unwritten'],
      ['Pending', 'unwritten'],
      ['Pending: queued', 'job 1'],
      ['Pending: queued', 'job 1'],
      ['Running', 'job 1 on c1'],
    ]);
  });
});
