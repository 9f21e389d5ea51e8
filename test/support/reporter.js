import Mocha from 'mocha';
import { useRunner } from './together.js';

/** The spec reporter, with a last line that is easy to read by program. */
export default class Reporter extends Mocha.reporters.Spec {
  constructor(runner, options) {
    super(runner, options);
    useRunner(runner);
    runner.once('end', () => console.log(`${runner.stats.passes} passed, ${runner.stats.failures} failed`));
  }
}
