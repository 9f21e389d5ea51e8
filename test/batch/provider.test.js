import { readdirSync } from 'node:fs';
import { install } from '@sinonjs/fake-timers';
import { expect } from 'chai';
import { Health } from '#lib/batch/health.js';
import { JobQueue } from '#lib/batch/job-queue.js';
import { paceOf } from '#lib/batch/options.js';
import { silentLogger } from '#lib/common/logger.js';
import { ProviderError } from 'podferry';
import { BatchProvider } from 'podferry/runner';
import { together, until } from '../support/index.js';
import { isDone } from '../slurm/site.js';
import { failureOf, LocalQueue, onLocalSite } from './local-site.js';

const inHours = (hours) => new Date(Date.now() + hours * 3600_000).toISOString();
const reasonsOf = ({ events }) => events.map(({ reason }) => reason);

/** Every report that is pushed from now on, beginning with one for each pod. */
function watch(site) {
  const reports = [];
  site.provider.watchPods((report) => reports.push(report), site.ctx()).catch(() => undefined);
  return reports;
}

describe("a BatchProvider's options", () => {
  const mistakes = [
    [{ image: {} }, 'image: unknown key; did you mean "images"?'],
    [{ directory: undefined, dir: '/x' }, 'directory: is required'],
    [{ directory: '$SCRATCH/podferry' }, 'directory: $SCRATCH is not expanded'],
    [{ pollSeconds: '5s' }, 'pollSeconds: expected number'],
    [{ allowedFolders: '/x' }, 'allowedFolders: expected array'],
    [{ images: { maxByte: 1 } }, 'images.maxByte: unknown key; did you mean "maxBytes"?'],
    [{ claims: { data: '/x' } }, 'namespace/name'],
    [{ executorAddress: 'login1:8080' }, 'executorAddress: expected a host without a port'],
    [{ logger: {} }, 'logger: expected an object with the methods'],
  ];
  for (const [options, message] of mistakes) {
    it(`are refused with ${message}`, () => {
      expect(() => new BatchProvider(new LocalQueue(), { directory: '/x', ...options })).to.throw(message);
    });
  }

  it('include a batch system that has its methods', () => {
    const make = () => new BatchProvider({ name: 'PBS', submit() {} }, { directory: '/x' });
    expect(make).to.throw(/list: expected a function\n.*cancel: expected a function/);
  });
});

describe('the load on a batch system', () => {
  let clock, closing, site, urgency;
  const observer = { urgency: () => urgency, observe: async () => undefined };

  beforeEach(() => {
    clock = install({ toFake: ['setTimeout', 'clearTimeout', 'performance'] });
    closing = new AbortController();
    site = { system: new LocalQueue(), pace: paceOf(), logger: silentLogger, closed: closing.signal };
  });
  afterEach(() => {
    closing.abort();
    clock.uninstall();
  });

  it('is by default a listing every 30 s, every 5 s while in doubt, and none without pods', async () => {
    const queue = new JobQueue(site, observer);
    const counts = [];
    for (urgency of ['routine', 'soon', 'never']) {
      site.system.listings = 0;
      queue.poll();
      await clock.tickAsync(299_000);
      counts.push(site.system.listings);
    }
    expect(counts).to.eql([10, 60, 0]);
  });

  it('is by default a question for the capacity every 10 minutes', async () => {
    let asked = 0;
    site.system.capacity = async () => ({ cpu: String(++asked) });
    const health = new Health(site, new JobQueue(site, observer));
    for (let minute = 0; minute < 30; minute++) {
      await health.status();
      await clock.tickAsync(60_000);
    }
    expect(asked).to.equal(3);
  });

  it('lets a first retry pass those that keep failing', async () => {
    const queue = new JobQueue(site, observer);
    const order = [];
    const retry = (name, failures) => queue.submit(failures, async () => void order.push(name), closing.signal);
    await Promise.all([retry('stuck 1', 9), retry('stuck 2', 9), retry('stuck 3', 4), retry('new', 1)]);
    expect(order).to.eql(['stuck 1', 'new', 'stuck 2', 'stuck 3']);
  });
});

describe('a BatchProvider', () => {
  const it = together();

  it(
    'reports the same of queued pods after a restart, from its first word on',
    onLocalSite({}, async (site) => {
      const pod = await site.queued();
      site.queue.change('1', { expectedStart: inHours(10), details: { partition: 'gpu' } });
      const { waiting, details } = await site.wait(pod, (report) => report.details.partition);
      expect(details).to.eql({ 'job-id': '1', partition: 'gpu' });
      await site.afterListings(2);
      site.queue.change('1', { expectedStart: inHours(11) });
      await site.restart();
      const reports = watch(site);
      await site.afterListings(3);
      expect(reports).not.to.eql([]);
      for (const report of reports) expect(report).to.deep.include({ waiting, details });
    }),
  );

  it(
    'shows a moved start estimate on a few pods at a time, the soonest first',
    onLocalSite({}, async (site) => {
      const pods = await Promise.all(Array.from({ length: 25 }, () => site.queued()));
      const reports = watch(site);
      await until('a report of each pod', () => reports.length >= pods.length);
      reports.length = 0;
      pods.forEach((pod, index) => site.queue.change(site.idOf(pod), { expectedStart: inHours(index + 1) }));
      await site.afterListings(3);
      expect(reports.map(({ uid }) => uid)).to.eql(pods.slice(0, 10).map(({ uid }) => uid));
      expect(reports[0].waiting.message).to.match(/is queued; expected to start at \d{4}-/);
    }),
  );

  it(
    'says nothing more of a refused job, though the batch system keeps a record of it',
    onLocalSite({}, async (site) => {
      await site.queued();
      const reports = watch(site);
      site.queue.submit = async ({ directory }) => {
        site.queue.jobs.set('16', { id: '16', directory, state: 'ended', cause: { reason: 'JobFailed', message: '' } });
        throw new ProviderError('Rejected', 'too large', { reason: 'SubmissionRejected' });
      };
      const pod = await site.create();
      await site.wait(pod, isDone);
      await site.afterListings(3);
      const own = reports.filter(({ uid }) => uid === pod.uid);
      expect(own.filter(({ waiting, id }) => waiting ?? id)).to.eql([]);
      expect(own.at(-1).failure).to.eql({ reason: 'SubmissionRejected', message: 'too large' });
    }),
  );

  it(
    'tries again without a query when no job was made',
    onLocalSite({}, async (site) => {
      let tries = 0;
      site.queue.submit = async () => {
        tries++;
        throw new ProviderError('Waiting', 'too many jobs', { reason: 'QueueFull' });
      };
      const pod = await site.create();
      const { listings } = site.queue;
      await until('another try', () => tries > 1);
      expect((await site.report(pod)).waiting).to.eql({ reason: 'QueueFull', message: 'too many jobs' });
      expect(site.queue.listings - listings).to.be.at.most(2);
    }),
  );

  it(
    'names a setting of the batch system that does not exist',
    onLocalSite({}, async (site) => {
      site.queue.moreSettings = { scrach: '/local' };
      expect((await failureOf(site.create())).message).to.include('scrach: unknown key; did you mean "scratch"?');
    }),
  );

  it(
    'tells a pod that its image is ignored',
    onLocalSite({}, async (site) => {
      expect(reasonsOf(await site.report(await site.queued()))).to.eql(['ImageIgnored', 'Submitted']);
    }),
  );

  it(
    'steers a job away from the hosts on which its ports are held, unless no other will do',
    onLocalSite({}, async (site) => {
      const withPort = (protocol) => site.pod({ container: { ports: [{ containerPort: 47_113, protocol }] } });
      const { host } = await site.report(await site.running(withPort('TCP')));
      await site.queued(withPort('UDP'));
      const asked = [];
      const submit = site.queue.submit.bind(site.queue);
      site.queue.submit = async (submission) => {
        asked.push(submission.avoidHosts.length);
        if (submission.avoidHosts.length > 0) throw new ProviderError('Rejected', `there is only ${host}`);
        return submit(submission);
      };
      await site.queued(withPort('TCP'));
      expect([site.queue.submissions[1].avoidHosts, asked]).to.eql([[], [1, 0]]);
    }),
  );

  it(
    "logs each pod's milestones without its secrets, counts them, and lists them without changing anything",
    onLocalSite({}, async (site) => {
      const secret = site.pod({ script: 'true' });
      secret.containers[0].env.PASSWORD = 'hunter2';
      site.queue.start(site.idOf(await site.queued(secret)));
      await site.wait(secret, isDone);
      const [running, queued] = [await site.running(), await site.queued()];

      const series = [
        ...['ended', 'running', 'queued'].map((state) => `podferry_batch_pods{state="${state}"} 1`),
        'podferry_batch_queue_seconds_count 2',
        'podferry_batch_command_duration_seconds_count{command="submit"} 3',
        'podferry_batch_command_failures_total{command="list"} 0',
      ];
      await site.afterListings(2);
      expect((await site.provider.metrics()).split('\n')).to.include.members(series);

      const rows = await site.provider.inventory();
      const rowOf = ({ uid }) => rows.find((row) => row.uid === uid);
      expect(rowOf(secret)).to.include({ state: 'ended', job: 'Local job 1', node: 'site' });
      expect(rowOf(running)).to.include({ state: 'running', name: running.name, reason: undefined });
      expect(rowOf(queued)).to.include({ state: 'queued', reason: 'Queued' });
      expect(Date.parse(rowOf(queued).lastAskedAt)).to.be.at.most(Date.now());

      await site.provider.deletePod(secret, site.ctx());
      const own = site.log.filter(({ fields }) => fields?.uid === secret.uid).map(({ message }) => message);
      expect(own).to.eql(['pod accepted', 'pod has a job', 'pod started', 'pod ended', 'pod removed']);
      expect(JSON.stringify(site.log)).not.to.include('hunter2');

      await site.restart({ directory: site.shared });
      const before = readdirSync(site.shared);
      expect([await site.provider.inventory(), readdirSync(site.shared)]).to.eql([[], before]);
    }),
  );
});
