import { getEventListeners } from 'node:events';
import { setImmediate as turn } from 'node:timers/promises';
import { expect } from 'chai';
import { coalesce } from '#lib/common/coalesce.js';
import { backoffMs, withDeadline } from '#lib/common/time.js';

describe('withDeadline', () => {
  it('stops waiting for work that ignores its signal', async () => {
    let given;
    const error = await withDeadline(
      10,
      undefined,
      (signal) =>
        new Promise(() => {
          given = signal;
        }),
    ).catch((reason) => reason);
    expect([error.message, given.aborted]).to.deep.equal(['no answer within 0.01 s', true]);
  });

  it('leaves nothing on a long-lived parent', async () => {
    const { signal } = new AbortController();
    await withDeadline(1000, signal, async () => 1);
    await withDeadline(1000, signal, () => Promise.reject(new Error('no'))).catch(() => undefined);
    expect(getEventListeners(signal, 'abort')).to.be.empty;
  });
});

describe('backoffMs', () => {
  it('doubles with jitter, and never passes its cap', () => {
    expect(backoffMs(3, 100, 1000)).to.be.within(300, 400);
    expect(backoffMs(5000, 100, 1000)).to.be.within(750, 1000);
    expect(new Set([1, 2, 3].map(() => backoffMs(1, 100, 1000))).size).to.equal(3);
  });
});

describe('coalesce', () => {
  it('shares a run only among callers who asked before it began', async () => {
    const finish = [];
    const read = coalesce(() => new Promise((resolve) => finish.push(resolve)));
    const early = [read(), read()];
    await turn();
    const late = [read(), read()];
    finish[0]('old');
    await turn();
    finish[1]('new');
    expect(await Promise.all([...early, ...late])).to.deep.equal(['old', 'old', 'new', 'new']);
  });
});
