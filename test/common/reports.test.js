import { expect } from 'chai';
import fc from 'fast-check';
import { buildPod } from 'podferry/testing';
import { checkFeatures, checkNodeStatus, checkReport } from '#lib/common/reports.js';
import { damagedReports } from './damaged-reports.js';

const NAMES = { uid: 'u1', namespace: 'default', name: 'p' };
const { pod } = buildPod(NAMES);
const RUNNING = { name: 'main', state: { running: {} } };
const reportWith = (container, rest) => ({ ...NAMES, containers: [{ ...RUNNING, ...container }], ...rest });
const ended = (terminated) => reportWith({ state: { terminated } });
const check = (report, known = pod) => checkReport(report, (uid) => (uid === 'u1' ? known : undefined));

describe('the check of a report', () => {
  it('takes null for absent, and a Date for its text', () => {
    const state = { running: { startedAt: new Date(0) }, terminated: null, waiting: null };
    expect(check(reportWith({ state, restartCount: null }, { failure: null, details: { a: null } }))).to.deep.equal({
      report: reportWith({ state: { running: { startedAt: '1970-01-01T00:00:00.000Z' } } }, { details: {} }),
      problem: undefined,
    });
  });

  const decisive = [
    ['containers[0].state: expected exactly one of waiting, running and terminated', reportWith({ state: 'running' })],
    ['containers[0].state: expected exactly one of', reportWith({ state: { running: {}, waiting: {} } })],
    ['containers[0].state.terminated.exitCode: expected number, received string', ended({ exitCode: '0' })],
    ['containers[0].state.terminated.exitCode: expected number, received null', ended({ exitCode: null })],
    ['containers[0].state.terminated.exitCode: is required (expected number)', ended({})],
    ['containers[0].state.terminated.exitCode: Too big', ended({ exitCode: 2 ** 32 })],
    ['containers[0].ready: expected boolean', reportWith({ ready: 'false' })],
    ['failure: expected object, received string', reportWith({}, { failure: 'boom' })],
    ['name: is required', reportWith({}, { name: undefined })],
  ];
  for (const [fault, value] of decisive) {
    it(`says "${fault}", and leaves the pod as it is`, () => {
      const { report, problem } = check(value);
      expect(problem).to.include(`the provider's report is not valid: ${fault}`);
      expect(report).to.deep.equal({ ...NAMES, containers: [], unknown: true });
    });
  }

  const minor = [
    ['containers[0].restartCount: expected number, received string', reportWith({ restartCount: '2' })],
    ['running.startedAt: expected an RFC 3339 time', reportWith({ state: { running: { startedAt: 'soon' } } })],
    ['id: expected string, received number', reportWith({}, { id: 12 })],
    ['podIP: expected an IP address', reportWith({}, { podIP: 'node-7' })],
    ['details.job id: expected a key of', reportWith({}, { details: { 'job id': '1' } })],
    ['containers: "main" is reported twice', { ...NAMES, containers: [RUNNING, RUNNING] }],
    [
      'containers: "mian" is not a container of the pod; did you mean "main"?',
      { ...NAMES, containers: [RUNNING, { ...RUNNING, name: 'mian' }] },
    ],
  ];
  for (const [fault, value] of minor) {
    it(`says "${fault}", and keeps the rest`, () => {
      const { report, problem } = check(value);
      expect(problem).to.include(fault);
      expect(report).to.deep.equal(reportWith());
    });
  }

  it('misses an init container only once a container has started', () => {
    const withInit = buildPod({ ...NAMES, initContainers: [{ name: 'prepare' }] }).pod;
    expect(check(reportWith(), withInit).problem).to.include('expected the init container "prepare" too');
    expect(check(reportWith({ state: { waiting: {} } }), withInit).problem).to.equal(undefined);
  });

  it('gives no report where it cannot tell which pod is meant', () => {
    const throwing = {
      get uid() {
        throw new Error('not loaded');
      },
    };
    for (const value of [null, 'u1', { containers: [] }, { uid: 'other' }, throwing])
      expect(check(value)).to.include({ report: undefined }).and.have.property('problem').that.includes('not valid');
  });

  it('gives a valid report or none, and a short message, for any damage', () => {
    const property = fc.property(damagedReports(NAMES), (value) => {
      const { report, problem = '' } = check(value);
      expect(problem.length).to.be.at.most(300);
      if (report) expect(check(report)).to.deep.equal({ report, problem: undefined });
      else expect(problem).not.to.equal('');
    });
    fc.assert(property, { seed: 15, numRuns: 1000 });
  });
});

describe("the check of a provider's other answers", () => {
  it('names the nearest feature, and keeps the known ones', () => {
    const { features, problem } = checkFeatures(['file', 'probes'], ['files', 'probes']);
    expect(features).to.deep.equal(['probes']);
    expect(problem).to.include('"file" is unknown; did you mean "files"?');
    expect(() => checkFeatures('files', ['files'])).to.throw('expected an array of strings');
  });

  it('takes null for absent in a node status, and names a wrong field', () => {
    expect(checkNodeStatus({ capacity: { cpu: 4 }, problem: null })).to.deep.equal({ capacity: { cpu: '4' } });
    expect(() => checkNodeStatus({ problem: true })).to.throw('problem: expected string, received boolean');
  });
});
