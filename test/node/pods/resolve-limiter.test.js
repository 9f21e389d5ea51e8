import { install } from '@sinonjs/fake-timers';
import { expect } from 'chai';
import { ResolveLimiter } from '#lib/node/pods/resolve-limiter.js';

describe('slots for resolving, by a driven clock', () => {
  let clock;
  let begun;
  beforeEach(() => {
    clock = install({ toFake: ['setInterval', 'clearInterval'] });
    begun = [];
  });
  afterEach(() => clock.uninstall());

  const take = (turns, name, work, { priority = 'work', signal = new AbortController().signal } = {}) =>
    turns.take(priority, signal, () => {
      begun.push(name);
      return work();
    });

  it('go to new pods before adopted ones, never to a deleted one, and pass on after a failure', async () => {
    const turns = new ResolveLimiter(() => false, 1);
    const deleted = new AbortController();
    const outcomes = Promise.allSettled([
      take(turns, 'failing', () => Promise.reject(new Error('broken'))),
      take(turns, 'adopted', async () => 1, { priority: 'background' }),
      take(turns, 'deleted', async () => 2, { signal: deleted.signal }),
      take(turns, 'new', async () => 3),
    ]);
    deleted.abort(new Error('gone'));
    expect((await outcomes).map(({ value, reason }) => value ?? reason.message)).to.deep.equal([
      'broken',
      1,
      'gone',
      3,
    ]);
    expect(begun).to.deep.equal(['failing', 'new', 'adopted']);
  });

  it('are taken from a stuck pod, unless the API server is what it waits for', async () => {
    let isBackedUp = true;
    const turns = new ResolveLimiter(() => isBackedUp, 1);
    void take(turns, 'stuck', () => new Promise(() => undefined));
    void take(turns, 'next', async () => undefined);
    await clock.tickAsync(10_000);
    expect(begun).to.deep.equal(['stuck']);
    isBackedUp = false;
    await clock.tickAsync(1000);
    expect(begun).to.deep.equal(['stuck', 'next']);
    expect(clock.countTimers()).to.equal(0);
  });
});
