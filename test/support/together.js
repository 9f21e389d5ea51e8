import pLimit from 'p-limit';

const CASE_LIMIT_MS = 240_000;

/** Whether --grep, --fgrep and --invert let this test run. */
const isSelected = (test, { _grep: grep, _invert: invert }) => grep.test(test.fullTitle()) !== Boolean(invert);

let runner;

/** The reporter passes on the run, whose filter is out of a test's reach. */
export function useRunner(current) {
  runner = current;
}

/**
 * Inside a `describe`, gives an `it` whose cases run at the same time, `limit` at once, and are reported in order.
 * They all start when mocha reaches the first, so `before` and `after` hooks apply but `beforeEach` and `afterEach` do
 * not.
 */
export function together(limit = 8) {
  const slot = pLimit(limit);
  const cases = [];
  const start = (each) => {
    each.outcome ??= slot(each.body);
    each.outcome.catch(() => undefined);
    return each.outcome;
  };
  // After --bail or a timeout some are still running, and must not outlive what `after` hooks take down.
  after(function () {
    this.timeout(CASE_LIMIT_MS);
    return Promise.allSettled(cases.map(({ outcome }) => outcome));
  });
  return (title, body) => {
    const own = { body };
    own.test = it(title, async () => {
      if (runner) cases.filter(({ test }) => isSelected(test, runner)).forEach(start);
      await start(own);
    }).timeout(CASE_LIMIT_MS);
    cases.push(own);
  };
}
