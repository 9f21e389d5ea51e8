import FakeTimers from '@sinonjs/fake-timers';

const toFake = ['setTimeout', 'clearTimeout', 'setInterval', 'clearInterval', 'setImmediate', 'Date', 'performance'];

/** Replaces the clock of the whole thread, so only a worker imports this. */
export const clock = FakeTimers.install({ now: Date.UTC(2030, 0), toFake });
