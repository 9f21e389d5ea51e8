import { together } from '../support/index.js';
import { editCases } from './edits.js';
import { endingCases } from './endings.js';
import { recoveryCases } from './recovery.js';

// Both kinds mostly wait, for a time limit or for Slurm to forget a job, so they run side by side.
describe('faults on Slurm:', () => {
  const it = together(12);
  describe('what Slurm does to a job', () => endingCases(it));
  describe('an edit', () => editCases(it));
  describe('a pod runs once', () => recoveryCases(it));
});
