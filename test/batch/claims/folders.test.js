import { fork } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import { expect } from 'chai';
import { checkVolumesDirectory } from '#lib/batch/claims/check.js';
import { ClaimFolders } from '#lib/batch/claims/claim-folders.js';
import { ProviderError } from 'podferry';
import { tempDir, together, until } from '../../support/index.js';

const OWNER = { node: 'site', cluster: 'test' };

const newClaim = () => ({ uid: randomUUID(), namespace: 'team', name: 'data', bytes: 1 });
const volumeOf = (source, claimName = 'data') => ({ kind: 'claim', name: 'v', claimName, source });
const errorOf = (work) =>
  work.then(
    () => Promise.reject(new Error('it did not fail')),
    (error) => error,
  );

/** A provider's folders, with `allowed` as the only place for other paths. */
class Site {
  allowed = tempDir();
  settings = { directory: tempDir(), volumesDirectory: join(tempDir(), 'volumes'), claims: {} };
  root = this.settings.volumesDirectory;
  holder = join(tempDir(), 'holder');
  folders = new ClaimFolders(this.settings);

  /** Makes a volume that holds one file. */
  async volume() {
    const claim = newClaim();
    const { handle, location } = await this.folders.create(claim, OWNER);
    fs.writeFileSync(join(location, 'file'), 'data');
    return { claim, uid: claim.uid, handle, location };
  }

  /** Asks again while the removal is under way, as the node does. */
  remove(volume, folders = this.folders) {
    const attempt = () =>
      folders.delete(volume, OWNER).then(
        () => true,
        (error) => (/being removed/.test(error.message) ? false : Promise.reject(error)),
      );
    return until('the removal', attempt);
  }

  pathOf(volume) {
    const prepare = async (path, type) => {
      if (!path.startsWith(this.allowed)) throw new ProviderError('Rejected', 'no', { reason: 'PathNotAllowed' });
      if (type === 'DirectoryOrCreate') fs.mkdirSync(path, { recursive: true });
      return fs.realpathSync(path);
    };
    return this.folders.pathOf('team', volume, { holder: this.holder, prepare });
  }

  mount({ handle }) {
    return this.pathOf(volumeOf({ kind: 'created', handle }));
  }

  volumes() {
    return fs.readdirSync(this.root).filter((name) => /^[\da-f-]{36}$/.test(name));
  }

  /** Gives whether the call got as far as that step. */
  async killAt(step, method, volume) {
    const job = { settings: this.settings, method, volume, owner: OWNER, step };
    const child = fork(new URL('killed.js', import.meta.url), [JSON.stringify(job)], { execArgv: [] });
    const [code, signal] = await once(child, 'exit');
    expect(code ?? 0).to.equal(0);
    return signal === 'SIGKILL';
  }
}

const isIntact = ({ location }) => fs.readFileSync(join(location, 'file'), 'utf8') === 'data';

describe('the folders of claims', () => {
  const it = together(3);

  it('are one for each UID, however many processes ask at once, and a repeat keeps the data', async () => {
    const site = new Site();
    const claim = newClaim();
    const twins = Array.from({ length: 8 }, () => new ClaimFolders(site.settings));
    const made = await Promise.all(twins.map((twin) => twin.create(claim, OWNER)));
    expect(new Set(made.map(({ handle }) => handle)).size).to.equal(1);
    expect(site.volumes()).to.eql([claim.uid]);
    const namesake = await site.volume();
    await site.folders.create(namesake.claim, OWNER);
    expect(isIntact(namesake)).to.equal(true);
    expect(fs.readdirSync(await site.mount(made[0]))).to.eql([]);
    expect(fs.statSync(dirname(namesake.location)).mode & 0o077, 'closed to other accounts').to.equal(0);
  });

  it('are removed only once no pod uses them, without following a link', async () => {
    const site = new Site();
    const [volume, neighbour] = [await site.volume(), await site.volume()];
    fs.symlinkSync(neighbour.location, join(volume.location, 'link'));
    fs.mkdirSync(join(volume.location, 'closed/inner'), { recursive: true });
    fs.chmodSync(join(volume.location, 'closed'), 0);
    fs.writeFileSync(site.holder, '');
    await site.mount(volume);
    expect(await errorOf(site.remove(volume))).to.include({ code: 'Waiting', message: 'a pod still uses it' });
    expect(isIntact(volume)).to.equal(true);
    fs.rmSync(site.holder);
    await site.remove(volume);
    await site.remove(volume);
    expect([site.volumes(), fs.readdirSync(join(site.root, '.trash'))]).to.eql([[neighbour.uid], []]);
    expect(isIntact(neighbour)).to.equal(true);
  });

  it('are left alone unless they were made here, for that volume and that node', async () => {
    const site = new Site();
    const volume = await site.volume();
    const like = (uid) => ({ uid, handle: volume.handle.replace(volume.uid, uid) });
    const [linked, handmade] = [randomUUID(), randomUUID()];
    fs.symlinkSync(dirname(volume.location), join(site.root, linked));
    fs.mkdirSync(join(site.root, handmade));
    const refusals = [
      () => site.remove({ ...volume, uid: randomUUID() }),
      () => site.remove(like(linked)),
      () => site.remove(like(handmade)),
      () => site.remove(like('..')),
      () => site.folders.delete(volume, { ...OWNER, cluster: 'other' }),
      () => site.folders.create({ ...newClaim(), uid: handmade }, OWNER),
      () => site.folders.create({ ...newClaim(), uid: '../escape' }, OWNER),
      () => site.mount(like(linked)),
    ];
    for (const refusal of refusals) await errorOf(refusal());
    expect(site.volumes()).to.have.members([volume.uid, linked, handmade]);
    expect(isIntact(volume)).to.equal(true);
  });

  for (const [absence, leaveBehind] of [
    ['no folder', () => undefined],
    ['an empty mount point', (root) => fs.mkdirSync(root)],
  ]) {
    it(`are neither made, mounted nor taken for removed while their mount leaves ${absence}`, async () => {
      const site = new Site();
      const volume = await site.volume();
      fs.renameSync(site.root, `${site.root}.away`);
      leaveBehind(site.root);
      const restarted = new ClaimFolders(site.settings);
      const calls = [restarted.create(volume.claim, OWNER), site.remove(volume, restarted), site.mount(volume)];
      for (const error of await Promise.all(calls.map(errorOf))) expect(error.message).to.include('mounted');
      expect(await checkVolumesDirectory(site.settings)).to.include({ ok: false });
      expect(fs.existsSync(site.root) ? fs.readdirSync(site.root) : []).to.eql([]);
      fs.renameSync(`${site.root}.away`, site.root);
      expect(await site.mount(volume)).to.equal(volume.location);
      expect(isIntact(volume)).to.equal(true);
    });
  }

  it('are never replaced by an empty one when their data is gone', async () => {
    const site = new Site();
    const volume = await site.volume();
    fs.rmSync(volume.location, { recursive: true });
    await site.folders.create(volume.claim, OWNER);
    expect(await errorOf(site.mount(volume))).to.include({ code: 'Waiting', reason: 'FailedMount' });
    expect(fs.existsSync(volume.location)).to.equal(false);
  });

  it('survive a kill at each step of their creation', async () => {
    let step = 0;
    for (let wasKilled = true; wasKilled; step += 1) {
      const site = new Site();
      const claim = newClaim();
      wasKilled = await site.killAt(step + 1, 'create', claim);
      const created = await site.folders.create(claim, OWNER);
      expect(site.volumes()).to.eql([claim.uid]);
      expect(fs.statSync(await site.mount(created)).mode & 0o777).to.equal(0o777);
    }
    expect(step).to.be.above(7);
  });

  it('are whole or unmountable after a kill at each step of their removal, which then goes on', async () => {
    let step = 0;
    for (let wasKilled = true; wasKilled; step += 1) {
      const site = new Site();
      const [volume, neighbour] = [await site.volume(), await site.volume()];
      wasKilled = await site.killAt(step + 1, 'delete', volume);
      const mounted = await site.mount(volume).catch(() => undefined);
      expect(mounted === undefined || isIntact(volume)).to.equal(true);
      await site.remove(volume);
      expect([site.volumes(), fs.readdirSync(join(site.root, '.trash'))]).to.eql([[neighbour.uid], []]);
    }
    expect(step).to.be.above(3);
  });

  it('are sought by exact name, as a provisioned volume, in the namespace, and at the bound path', async () => {
    const site = new Site();
    const at = (name) => join(site.allowed, name);
    for (const name of ['bound', 'team/old']) fs.mkdirSync(at(name), { recursive: true });
    Object.assign(site.settings.claims, { 'team/exact': at('exact'), 'team/*': at('team') });
    const { handle, location } = await site.volume();
    const [created, bound] = [
      { kind: 'created', handle },
      { kind: 'path', path: at('bound') },
    ];
    const cases = [
      ['exact', created, at('exact')],
      ['exact', bound, at('exact')],
      ['old', created, location],
      ['old', bound, at('team/old')],
      ['new', bound, at('bound')],
      ['dummy', { kind: 'path', path: '/nonexistent' }, at('team/dummy')],
      ['unread', undefined, at('team/unread')],
      ['pending', { kind: 'unbound', message: '' }, at('team/pending')],
    ];
    for (const [name, source, path] of cases) expect(await site.pathOf(volumeOf(source, name))).to.equal(path);
  });

  it('are waited for while the claim is unbound, unless it is mapped by name', async () => {
    const site = new Site();
    const pod = { namespace: 'team', volumes: [volumeOf({ kind: 'unbound', message: 'it is not bound' })] };
    expect(() => site.folders.checkBound(pod)).to.throw('it is not bound');
    expect(await errorOf(site.pathOf(volumeOf(undefined)))).to.include({ reason: 'ClaimNotMapped' });
    site.settings.claims['team/*'] = site.allowed;
    expect(() => site.folders.checkBound(pod)).not.to.throw();
  });

  it('are checked by the doctor, which leaves nothing, and refuses a newer format', async () => {
    const site = new Site();
    expect(await checkVolumesDirectory(site.settings)).to.include({ ok: true });
    expect(fs.readdirSync(dirname(site.root))).to.eql([]);
    const deep = { ...site.settings, volumesDirectory: join(site.root, 'a', 'b') };
    expect((await checkVolumesDirectory(deep)).fix).to.include('Create');
    const volume = await site.volume();
    fs.writeFileSync(join(site.root, 'format.json'), '{"version":2}');
    expect((await checkVolumesDirectory(site.settings)).detail).to.include('upgrade podferry');
    expect((await errorOf(site.remove(volume))).message).to.include('upgrade podferry');
  });
});

describe('a long removal of a volume', () => {
  it('holds up no other volume, and is reported until it has ended', async () => {
    const site = new Site();
    const [large, small] = [await site.volume(), await site.volume()];
    const bin = tempDir();
    const { PATH } = process.env;
    const slow = `#!/bin/sh
      case "$*" in *${large.uid}) while [ -e ${bin}/busy ]; do sleep 0.1; done;; esac
      PATH='${PATH}' exec rm "$@"`;
    fs.writeFileSync(join(bin, 'rm'), slow, { mode: 0o755 });
    fs.writeFileSync(join(bin, 'busy'), '');
    process.env.PATH = `${bin}:${PATH}`;
    try {
      expect(await errorOf(site.folders.delete(large, OWNER))).to.include({ code: 'Waiting' });
      await site.remove(small);
      await site.mount(await site.volume());
      expect(fs.readdirSync(join(site.root, '.trash'))).to.eql([large.uid]);
    } finally {
      process.env.PATH = PATH;
      fs.rmSync(join(bin, 'busy'));
    }
    await site.remove(large);
    expect(fs.readdirSync(join(site.root, '.trash'))).to.eql([]);
  });
});
