import { expect } from 'chai';
import fc from 'fast-check';
import { parseSinfo } from '#examples/slurm/capacity.js';
import { parseSacct, parseSqueue, stateInOutput } from '#examples/slurm/output.js';
import { classifyRefusal } from '#examples/slurm/refusals.js';
import { toBatchJob } from '#examples/slurm/states.js';

const table = (...rows) =>
  [['JOBID', 'STATE', 'START_TIME', 'NODELIST', 'REASON', 'WORK_DIR'], ...rows]
    .map(([id, state, start, ...rest]) => [id, state, start, 1900000000, 'main', '(null)', ...rest])
    .map((row) => `${row.join('\x1f')}\x1e\n`)
    .join('');

describe("Slurm's output", () => {
  describe('job states', () => {
    const meanings = {
      'queued Queued': [
        'PENDING',
        'CONFIGURING',
        'EXPEDITING',
        'REQUEUED',
        'REQUEUE_FED',
        'REQUEUE_HOLD',
        'RESV_DEL_HOLD',
        'SPECIAL_EXIT',
      ],
      running: ['RUNNING', 'COMPLETING', 'RESIZING', 'SIGNALING', 'STAGE_OUT', 'REVOKED'],
      'running Suspended': ['SUSPENDED', 'STOPPED'],
      'running UnknownJobState': ['?', 'F', 'FAILED_LATER', 'constructor', ''],
      ended: ['COMPLETED'],
      'ended JobFailed': ['FAILED'],
      'ended Cancelled': ['CANCELLED'],
      'ended TimeLimit': ['TIMEOUT'],
      'ended DeadlineExceeded': ['DEADLINE'],
      'ended OOMKilled': ['OUT_OF_MEMORY'],
      'ended Preempted': ['PREEMPTED'],
      'ended NodeFailure': ['NODE_FAIL', 'BOOT_FAIL'],
    };
    for (const [meaning, states] of Object.entries(meanings)) {
      it(`reads ${states.join(', ')} as ${meaning}`, () => {
        for (const { state, cause } of parseSqueue(
          table(...states.map((name) => [1, name, 'N/A', '', 'None', '/d'])),
        ).map(toBatchJob)) {
          expect([state, cause?.reason].join(' ').trim()).to.equal(meaning);
        }
      });
    }
  });

  describe('squeue', () => {
    it('gives the reason and the expected start of a queued job, and the nodes of a running one', () => {
      const [queued, running] = parseSqueue(
        table(
          [7, 'PENDING', 1800000000, '', 'ReqNodeNotAvail, UnavailableNodes:c[1-2]', '/a'],
          [8, 'RUNNING', 1700000000, 'c[1-2]', 'None', '/b|c d'],
        ),
      ).map(toBatchJob);
      expect(queued.cause.message).to.equal(
        'Slurm job 7 is queued (PENDING, reason: ReqNodeNotAvail, UnavailableNodes:c[1-2])',
      );
      expect(queued).to.deep.include({ expectedStart: '2027-01-15T08:00:00Z', details: { partition: 'main' } });
      expect(running.details).to.eql({ partition: 'main', 'end-time': '2030-03-17T17:46:40Z' });
      expect(running).to.include({ id: '8', host: 'c[1-2]', directory: '/b|c d' });
    });

    it('never reads a missing or cut table as an empty queue', () => {
      expect(parseSqueue(`Welcome to the cluster\n${table()}`)).to.eql([]);
      for (const output of [
        '',
        'slurm_load_jobs error: Socket timed out\n',
        table([1, 'RUNNING', 0, 'c1', 'None', '/a']).slice(0, -2),
      ]) {
        expect(() => parseSqueue(output)).to.throw('no whole table');
      }
    });

    it('takes no table that stops within a row, even if a line break follows', () => {
      const whole = table([1, 'RUNNING', 0, 'c1', 'None', '/a']);
      for (let length = table().length + 2; length < whole.length - 1; length++) {
        expect(() => parseSqueue(`${whole.slice(0, length)}\n`), `${length}`).to.throw('no whole table');
      }
    });

    it('goes by the live copy of a job that another cluster of the federation runs', () => {
      const rows = ['REVOKED', 'RUNNING'].map((state) => [5, state, 0, '', 'None', '/a']);
      expect(parseSqueue(table(...rows)).map(({ state }) => state)).to.eql(['RUNNING']);
    });

    it('calls an end a disruption only where the pod is not at fault', () => {
      const ends = ['TIMEOUT', 'PREEMPTED', 'NODE_FAIL', 'CANCELLED', 'FAILED', 'OUT_OF_MEMORY', 'COMPLETED'];
      expect(ends.filter((state) => toBatchJob({ id: '1', state }).disruption)).to.eql(ends.slice(0, 4));
    });

    it("finds a job whatever the account's other jobs hold", () => {
      const odd = fc.string({ unit: fc.constantFrom(...'\n\x1f|1 a/') });
      fc.assert(
        fc.property(odd, odd, odd, (start, reason, directory) => {
          const rows = parseSqueue(
            table([1, 'PENDING', start, '', reason, directory], [2, 'RUNNING', 0, 'c1', 'None', '/ours']),
          );
          expect(rows.at(-1)).to.include({ id: '2', state: 'RUNNING', directory: '/ours' });
        }),
        { seed: 6 },
      );
    });
  });

  it('reads sacct, with who cancelled', () => {
    const jobs = parseSacct('11|CANCELLED by 0|None assigned|/a\n12|OUT_OF_MEMORY|c1|/b|c\n12.batch|FAILED|c1|\n').map(
      toBatchJob,
    );
    expect(jobs.map(({ directory, host, cause }) => [directory, host, cause.message])).to.eql([
      ['/a', undefined, 'Slurm job 11 was cancelled outside Kubernetes (CANCELLED, reason: by user 0)'],
      ['/b|c', 'c1', 'Slurm job 12 ran out of memory (OUT_OF_MEMORY)'],
    ]);
  });

  it('reads the last words of slurmstepd, old and new', () => {
    const lines = {
      'slurmstepd: error: *** JOB 5 ON c1 CANCELLED AT 2024-01-01T00:00:00 DUE TO TIME LIMIT ***': 'TIMEOUT',
      '[2025-12-01T00:00:00.001] error: *** JOB 5 ON c1 CANCELLED AT 2025-12-01T00:00:00 DUE TO PREEMPTION ***':
        'PREEMPTED',
      'error: *** JOB 5 ON c1 CANCELLED AT 2024-01-01T00:00:00 DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS ***':
        'NODE_FAIL',
      'error: *** JOB 5 ON c1 CANCELLED AT 2025-12-01T00:00:00 DUE to SIGNAL Terminated ***': 'CANCELLED',
      'slurmstepd: error: Detected 1 oom-kill event(s) in StepId=5.batch.': 'OUT_OF_MEMORY',
      'slurmstepd: error: Detected 2 oom_kill events in StepId=5.batch. Some of the step tasks have been OOM Killed.':
        'OUT_OF_MEMORY',
      'slurmstepd: error: *** STEP 5.0 ON c1 CANCELLED AT 2024-01-01T00:00:00 ***': undefined,
    };
    for (const [line, state] of Object.entries(lines)) expect(stateInOutput(`before\n${line}`), line).to.equal(state);
  });

  it('adds up sinfo, each node once', () => {
    const output = [
      'a|main|64|1000|(null)',
      'b|main|32+|2000+|gpu:a100:4(S:0,1),gpu:t4:1(S:1),mps:400',
      'b|gpu|32+|2000+|gpu:a100:4(S:0,1),gpu:t4:1(S:1),mps:400',
      'c|main|1|1|gpu:mi250:8',
      'd|main|1|1|gpu:2',
      'd|red|1|1|gpu:2',
      '',
    ].join('\n');
    const resources = { 'example.org/t4': 'gpu:t4', 'example.org/mps': 'mps' };
    expect(parseSinfo(output, { partitions: { red: { gpuVendor: 'amd' } }, resources })).to.eql({
      'example.org/t4': '1',
      'example.org/mps': '400',
      cpu: '98',
      memory: '3002Mi',
      'nvidia.com/gpu': '5',
      'amd.com/gpu': '10',
    });
    expect(() => parseSinfo('', { partitions: {} })).to.throw('no node');
  });

  it('tells a refusal by sbatch from a failure that passes', () => {
    const failed = (why) => `sbatch: error: Batch job submission failed: ${why}`;
    const policy = failed("Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)");
    const refusals = [
      failed('Invalid partition name specified'),
      failed('Requested node configuration is not available'),
      failed('Access/permission denied'),
      failed('Invalid account or account/partition combination specified'),
      failed('Requested time limit is invalid (missing or exceeds some limit)'),
      'sbatch: error: Invalid --time specification',
      'sbatch: error: invalid partition specified: timeout',
      "sbatch: unrecognized option '--x'",
      `sbatch: error: MaxGRESPerAccount; ${policy}`,
      `sbatch: error: this account needs two-factor authentication; ${failed('Access/permission denied')}`,
      `sbatch: error: jobs time out after a day here, so try again with less; ${failed('Unspecified error')}`,
      'sbatch: fatal: --mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.',
      '--> Submission error: please define total node count with the "-N" option; FAILED',
      `sbatch: error: QOSMaxWallDurationPerJobLimit; ${policy}`,
    ];
    const passing = [
      failed('Unable to contact slurm controller (connect failure)'),
      failed('Socket timed out on send/recv operation'),
      failed('Zero Bytes were transmitted or received'),
      failed('Resource temporarily unavailable'),
      failed('MaxJobCount limit reached'),
      failed('Rate limit exceeded, please retry later'),
      failed('I/O error writing script/environment to file'),
      failed('Protocol authentication error'),
      failed('Required partition not available (inactive or drain)'),
      'sbatch: error: Slurm job queue full, sleeping and retrying',
      `sbatch: error: QOSMaxSubmitJobPerUserLimit; ${policy}`,
      `sbatch: error: AssocGrpSubmitJobsLimit; ${policy}`,
      policy,
      `sbatch: error: MaxSubmitJobsPerAccount; ${policy}`,
      failed('Unable to establish control machine address'),
      'sbatch: fatal: Could not establish a configuration source',
      '[ERROR]: Too many simultaneous jobs in queue.; --> Max job limits for normal = 20 jobs',
      `sbatch: error: you have too many jobs; ${failed('Access/permission denied')}`,
      'sbatch ended with exit code 1',
    ];
    const isRefusal = (text) => classifyRefusal(text.split('; '), { final: [], passing: [] }) === 'final';
    expect(refusals.filter((text) => !isRefusal(text))).to.eql([]);
    expect(passing.filter(isRefusal)).to.eql([]);
  });
});
