import { existsSync, mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import { install } from '@sinonjs/fake-timers';
import { AllocationClock } from '#examples/slurm/pools/allocation-clock.js';
import { allocationRequestOf } from '#examples/slurm/pools/allocation-request.js';
import { shortfallOf } from '#examples/slurm/pools/demand.js';
import { openPoolFolder } from '#examples/slurm/pools/format.js';
import { readPoolState } from '#examples/slurm/pools/pool-state.js';
import { stepRequestOf } from '#examples/slurm/pools/request.js';
import { sweep } from '#examples/slurm/pools/sweep.js';
import { settingsOf } from '#examples/slurm/settings.js';
import { tempDir } from '../support/index.js';
import { podOf } from './site.js';

const POOL = { cpu: 8, memory: '8064Mi', time: '60', partition: 'gpu', flags: ['--gres=gpu:a100:2'] };
const siteWith = (more) => settingsOf({ directory: '/shared', pools: { warm: POOL }, defaultPool: 'warm', ...more });
const request = (pod, more) => stepRequestOf(podOf(pod), siteWith(more));
const limits = (values) => ({ container: { resources: { limits: values } } });
const wholeTicket = () => ({ ...request({}).ticket, madeAt: 0, directory: '/d', outputFile: '/d/out', command: [] });
const flagged = (flags) => ({ annotations: { flags } });

describe('the rules of pools', () => {
  it("gives a pod what it names, and otherwise its CPUs' share of the memory", () => {
    const pods = [{}, limits({ cpu: '3' }), limits({ memory: '2Gi', 'nvidia.com/gpu': '1' }), flagged('-c2 --mem=3G')];
    expect(pods.map((pod) => request(pod).ticket.needs)).to.eql([
      { cpu: 1, memory: 1024 },
      { cpu: 3, memory: 3072 },
      { cpu: 1, memory: 2176, 'gres/gpu': 1 },
      { cpu: 2, memory: 3072 },
    ]);
  });

  it("counts a port of the host's network as something that an allocation has once", () => {
    const container = { ports: [{ containerPort: 8888 }] };
    expect(request({ container }).ticket.needs).to.include({ 'port/TCP/8888': 1 });
    expect(request({ container, network: { mode: 'cluster' } }).ticket.needs).to.have.keys('cpu', 'memory');
  });

  const misfits = [
    [limits({ memory: '9Gi' }), 'needs memory 9344Mi, and the pool has 8192Mi'],
    [limits({ 'nvidia.com/gpu': '3' }), 'needs gres/gpu 3'],
    [flagged('--gres=gpu:t4:1'), 'another model'],
    [flagged('-p main'), 'another --partition'],
    [flagged('--exclusive'), 'another --exclusive'],
    [flagged('--mem=0'), 'needs memory'],
    [flagged('-t 61'), 'more time'],
    [flagged('-N2'), 'several tasks'],
    [{ annotations: { 'mpi-flags': 'true' } }, 'several tasks'],
  ];
  for (const [pod, reason] of misfits) {
    it(`leaves out ${JSON.stringify(pod)}`, () => expect(request(pod).misfit).to.include(reason));
  }

  it('takes a pod whose options are those of the pool, and lets a pod opt out', () => {
    expect(request(flagged('-p gpu -N1 -t 60 -G a100:1 -J mine')).ticket).to.include({ seconds: 3600 });
    expect(request({ annotations: { pool: 'none' } })).to.equal(undefined);
  });

  it('starts a pod only where its time is left, or its deadline, or else half of the allocation', () => {
    const clock = new AllocationClock({ seconds: 3600, programs: {} });
    const deadline = (seconds) => ({ spec: { activeDeadlineSeconds: seconds } });
    const pods = [flagged('-t 10'), flagged('-t 50'), deadline(600), deadline(3000), deadline(86_400), {}];
    const time = install({ now: Date.now(), toFake: ['Date'] });
    const startsAfter = (minutes) => {
      time.tick(minutes * 60_000);
      return pods.map((pod) => Number(clock.hasTimeFor(request(pod).ticket))).join('');
    };
    const seen = [startsAfter(5), startsAfter(15), startsAfter(15), startsAfter(20)];
    time.uninstall();
    expect(seen).to.eql(['111111', '101011', '101000', '000000']);
  });

  it('shares allocations among namespaces only where their rules agree', () => {
    const namespaces = { a: { account: 'one' }, b: { account: 'one' }, c: { account: 'two' } };
    const [a, b, c, d] = ['a', 'b', 'c', 'd'].map((namespace) => request({ namespace }, { namespaces }).ticket.key);
    expect(a).to.equal(b);
    expect(new Set([a, c, d]).size).to.equal(3);
  });

  const refused = [
    [{ pool: 'cold' }, 'no pool "cold"'],
    [{ group: 'g' }, 'group-size'],
    [{ 'group-size': '2' }, 'the name of the group'],
    [{ group: '../g', 'group-size': '2' }, 'expected a name'],
    [{ group: 'g', 'group-size': 'two' }, 'expected a number'],
    [{ group: 'g', 'group-size': '2', flags: '-N2' }, 'one task'],
  ];
  for (const [annotations, message] of refused) {
    it(`rejects ${JSON.stringify(annotations)}`, () => {
      expect(() => request({ annotations }))
        .to.throw(message)
        .with.include({ code: 'Rejected', reason: 'InvalidAnnotation' });
    });
  }

  it('gives members of a group that declare the same port a node each', () => {
    const member = { annotations: { group: 'g', 'group-size': '2' }, container: { ports: [{ containerPort: 29500 }] } };
    const { flags } = allocationRequestOf([request(member).ticket, request(member).ticket], siteWith());
    expect(Object.fromEntries(flags)).to.include({ nodes: '2', 'ntasks-per-node': '1' });
  });

  it('asks for as many allocations as the waiting pods fill, less those that are coming', () => {
    const waiting = Array.from({ length: 17 }, () => ({ ...request({}).ticket, madeAt: 0 }));
    const shortfall = (phases, now) => shortfallOf({ waiting, live: phases.map((phase) => ({ phase })) }, now);
    expect([shortfall([], 0), shortfall(['coming'], 0), shortfall(['ready'], 0), shortfall(['ready'], 9000)]).to.eql([
      3, 2, 0, 3,
    ]);
  });

  it('sweeps what ended long ago, keeps the rest, and at last removes the folder', async () => {
    const path = join(tempDir(), 'warm');
    const folder = openPoolFolder(path);
    for (const part of Object.values(folder)) mkdirSync(part.path, { recursive: true });
    const sweepTwice = async (watchedSince) => {
      for (let round = 0; round < 2; round++) await sweep(folder, await readPoolState(folder), new Map(), watchedSince);
    };
    const ticket = wholeTicket();
    const { plan } = allocationRequestOf([ticket], siteWith());
    const longAgo = { state: 'COMPLETED', at: 0 };
    for (const [name, value] of Object.entries({ plan, id: '5', end: longAgo }))
      await folder.jobs.write(`1.${name}`, value);
    await folder.tickets.write('old.ticket', ticket);
    await folder.tickets.write('old.0.taken', { allocation: '1' });
    await folder.tickets.write('old.0.end', longAgo);
    await folder.tickets.write('new.ticket', { ...ticket, directory: tempDir() });
    await sweepTwice(Date.now());
    expect([readdirSync(folder.tickets.path), readdirSync(folder.jobs.path)]).to.eql([['new.ticket'], []]);

    await folder.tickets.write('new.0.taken', { end: longAgo });
    await sweepTwice(Date.now());
    expect(readdirSync(folder.tickets.path), 'its pod has yet to be told').to.include('new.ticket');
    await sweepTwice(0);
    expect(existsSync(path)).to.equal(false);
  });

  it('lets one of several takers have a ticket, and reads on past a damaged one', async () => {
    const path = tempDir();
    const folder = openPoolFolder(path);
    for (const part of Object.values(folder)) mkdirSync(part.path);
    await folder.tickets.write('b.ticket', wholeTicket());
    writeFileSync(join(folder.tickets.path, 'a.ticket'), '');
    const take = (allocation) => openPoolFolder(path).tickets.write('b.0.taken', { allocation });
    expect((await Promise.all(['1', '2', '3'].map(take))).sort()).to.eql([false, false, true]);
    expect((await readPoolState(folder)).tickets.map(({ name }) => name)).to.eql(['b']);
  });
});
