import { execFileSync } from 'node:child_process';
import { cpSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import { inspect } from '#lib/batch/images/inspect.js';
import { canonical, credentialsFor, parseReference } from '#lib/batch/images/reference.js';
import { envForApptainer } from '#lib/testing/sandbox/images.js';
import { GO_ARCH } from '#lib/testing/tools/releases.js';
import {
  findTool,
  inNamespace,
  main,
  shared,
  sharedSandbox,
  tempDir,
  testImages,
  together,
  until,
  waitingFor,
} from '../../support/index.js';
import { LOGIN, startRegistry } from './registry.js';
import { busyboxTar, linkTo, tarOf, withStubRegistry, zstd } from './stub-registry.js';
import { idOf, isDone, mainOf, onSite, podOf } from '../../slurm/site.js';

const sharedRegistry = shared(startRegistry);
const DIGEST = `sha256:${'a'.repeat(64)}`;

const podFrom = (image, imagePullPolicy, more) =>
  podOf({ image, script: null, container: { imagePullPolicy }, ...more });
/** Its job stays in the queue, so the image is all that it costs. */
const heldPod = (image, policy, more) => podFrom(image, policy, { annotations: { flags: '--hold' }, ...more });
const isSubmitted = (report) => report.id;
const waitsFor = (reason) => (report) => mainOf(report).waiting?.reason === reason;
const hasFailedPull = (report) => /Image/.test(mainOf(report).waiting?.reason);
const cacheOf = (site, ...path) => join(site.options.directory, 'images', ...path);
const cachedIds = (site) =>
  readdirSync(cacheOf(site, 'entries')).map(
    (name) => JSON.parse(readFileSync(cacheOf(site, 'entries', name, 'image.json'))).id,
  );

describe('image references', () => {
  it("fills in Docker's defaults, and lets a digest win over a tag", () => {
    const names = [
      'busybox',
      'docker://index.docker.io/a/b:1',
      'localhost/x',
      'Host:5000/a/b',
      `oras://ghcr.io/a:1@${DIGEST}`,
    ];
    expect(names.map((name) => canonical(parseReference(name)))).to.eql([
      'docker.io/library/busybox:latest',
      'docker.io/a/b:1',
      'localhost/x:latest',
      'host:5000/a/b:latest',
      `ghcr.io/a@${DIGEST}`,
    ]);
  });

  it('refuses what is not one', () => {
    const names = [
      '',
      'UPPER',
      '-x',
      'a b',
      'a/../b',
      'a:',
      'a@sha256:1',
      'docker-archive:/x.tar',
      'https://host/a.sif',
      'u:p@host/a',
      'a.b?/c',
      'a'.repeat(600),
    ];
    expect(names.filter(parseReference)).to.eql([]);
  });

  it('matches credentials by host, wildcard and path, the most specific first', () => {
    const credentials = [
      '*.example.org',
      'r.example.org/team',
      'r.example.org:5000',
      '*.org',
      'example.org',
      'index.docker.io/v1/',
    ].map((registry) => ({ registry }));
    const matching = (name) => credentialsFor(parseReference(name), credentials).map(({ registry }) => registry);
    expect(matching('r.example.org/team/app')).to.eql(['r.example.org/team', '*.example.org']);
    expect(matching('busybox')).to.eql(['index.docker.io/v1/']);
    expect(matching('r.example.org.evil.net/team/app')).to.eql([]);
  });
});

describe('images on Slurm', () => {
  const it = together(4);
  let registry;
  before(async () => {
    registry = await sharedRegistry();
  });

  it(
    'pulls once for 100 pods that ask at once',
    onSite({}, async (site) => {
      await registry.push('popular');
      const pods = Array.from({ length: 100 }, () => heldPod(`${registry.host}/popular:1`, 'IfNotPresent'));
      await Promise.all(pods.map((pod) => site.create(pod)));
      await until('100 jobs', async () => (await site.provider.listPods(site.ctx())).every(isSubmitted));
      expect(registry.requestsFor('popular', 'blobs'), 'the configuration and the layer').to.have.length(2);
      expect(cachedIds(site)).to.have.length(1);
    }),
  );

  for (const [format, docker] of [
    [undefined, true],
    ['directory', false],
  ]) {
    const kind = docker ? 'a Docker' : 'an OCI';
    it(
      `runs ${kind} image's own entrypoint, env and working directory, kept as ${format ?? 'the sandbox does'}`,
      onSite({ images: format && { format } }, async (site) => {
        const name = `own-${docker}`;
        const { digest } = await registry.push(name, { docker });
        const { log, containers, events } = await site.run(podFrom(`${registry.host}/${name}:1`));
        expect(log).to.equal(`${name} in /etc\n`);
        expect(containers[0].imageID).to.equal(`${registry.host}/${name}@${digest}`);
        expect(events.map(({ reason }) => reason).slice(0, 3)).to.eql(['Pulling', 'Pulled', 'Submitted']);
      }),
    );
  }

  it(
    'follows a moved tag only with policy Always, and a digest never',
    onSite({}, async (site) => {
      const image = `${registry.host}/moving:1`;
      const { digest } = await registry.push('moving', { says: 'old' });
      await site.wait(await site.create(heldPod(image, 'IfNotPresent')), isSubmitted);
      await registry.push('moving', { says: 'new' });
      const asked = registry.requestsFor('moving', 'manifests').length;
      expect((await site.run(podFrom(image, 'IfNotPresent'))).log).to.equal('old in /etc\n');
      expect(registry.requestsFor('moving', 'manifests')).to.have.length(asked);
      const runs = await Promise.all([
        site.run(podFrom(image, 'Always')),
        site.run(podFrom(`docker://${image}@${digest}`, 'Always')),
      ]);
      expect(runs.map(({ log }) => log)).to.eql(['new in /etc\n', 'old in /etc\n']);
    }),
  );

  it(
    'picks its architecture from an index, behind a token service, and converts in a job',
    onSite(
      { defaults: { flags: ['--no-requeue'] }, images: { format: 'sif', convertInJob: { time: '5' } } },
      async (site) => {
        const [other, own] = [
          await registry.push('token/multi', { tag: 'other', says: 'other' }),
          await registry.push('token/multi', { tag: 'own', says: 'own' }),
        ];
        await registry.pushIndex('token/multi', '1', { mips: other, [GO_ARCH]: own });
        const pullCredentials = [{ registry: registry.host, ...LOGIN }];
        expect((await site.run(podFrom(`${registry.host}/token/multi:1`, 'Always', { pullCredentials }))).log).to.equal(
          'own in /etc\n',
        );
        expect(site.calls('srun').join('\n'))
          .to.include('--job-name=podferry-convert')
          .and.to.include('--cpus-per-task=2')
          .and.to.match(/--mem=(4G|4096M)/)
          .and.to.include('-mem 1G')
          .and.not.to.include(LOGIN.password);
      },
    ),
  );

  it(
    'pulls a folder again that lost a file while its job was queued, and only then starts the container',
    onSite({ images: { format: 'directory' } }, async (site) => {
      await registry.push('purged-in-part');
      const image = `${registry.host}/purged-in-part:1`;
      const pod = await site.create(
        podOf({ image, script: 'head -c 5 /etc/passwd', annotations: { flags: '--hold' } }),
      );
      const id = idOf(await site.wait(pod, isSubmitted));
      const planFile = join((await site.jobs(pod))[0].path, 'plan.json');
      const plan = JSON.parse(readFileSync(planFile));
      const { path, content } = plan.launcher.images.main;
      // As after a day in the queue.
      content.countedMs -= 24 * 3600_000;
      writeFileSync(planFile, JSON.stringify(plan));
      rmSync(join(path, 'etc/passwd'));
      await site.slurm.run('scontrol', ['release', id]);
      const { events } = await site.wait(pod, isDone);
      expect(await site.log(pod)).to.equal('root:');
      expect(events.map(({ message }) => message).join()).to.match(/has only \d+ of its \d+ files/);
    }),
  );

  it(
    "picks the architecture of the pod's partition",
    onSite({ partitions: { gpu: { architecture: 'mips' } } }, async (site) => {
      const [other, own] = [
        await registry.push('partitioned', { tag: 'other', says: 'other' }),
        await registry.push('partitioned', { tag: 'own', says: 'own' }),
      ];
      await registry.pushIndex('partitioned', '1', { mips: other, [GO_ARCH]: own });
      const logIn = async (partition) => {
        const annotations = { flags: `--partition=${partition}` };
        return (await site.run(podFrom(`${registry.host}/partitioned:1`, 'IfNotPresent', { annotations }))).log;
      };
      expect([await logIn('main'), await logIn('gpu')]).to.eql(['own in /etc\n', 'other in /etc\n']);
    }),
  );

  it(
    "passes the site's limits on images to its pulls",
    withStubRegistry((stub) =>
      onSite({ images: { allowedRegistries: [`${stub.host}/large`], maxUnpackedSize: '1Mi' } }, async (site) => {
        const causes = { large: 'unpacks to more than the limit of 1 MiB', other: 'allowedRegistries' };
        for (const [name, cause] of Object.entries(causes)) {
          const pod = await site.create(heldPod(await stub.serve({ zeros: Buffer.alloc(2 ** 21) }, name)));
          expect(mainOf(await site.wait(pod, hasFailedPull)).waiting.message).to.include(cause);
        }
      })(),
    ),
  );

  it(
    'runs an image of zstd layers and odd links, with its VOLUME, its STOPSIGNAL and a cleared entrypoint',
    withStubRegistry(async (stub) => {
      const links = await tarOf({
        'people/notes': 'at home\n',
        home: linkTo('/people'),
        'etc/resolv.conf': linkTo('../tmp/resolv.conf'),
      });
      const type = 'application/vnd.docker.image.rootfs.diff.tar.zstd';
      const layers = [await busyboxTar(), links].map((tar) => stub.add(type, zstd(tar)));
      const script = `trap 'echo quit; exit' QUIT
        cat /etc/resolv.conf >/dev/null && touch /data/file && cat /home/notes || exit 1
        while :; do sleep 0.2; done`;
      const config = { Entrypoint: [''], Cmd: ['sh', '-c', script], Volumes: { '/data': {} }, StopSignal: 'SIGQUIT' };
      const image = stub.tag(stub.image(layers, { ...config, Env: ['PATH=/bin'] }, { architecture: GO_ARCH }));
      await inNamespace(await sharedSandbox(), undefined, async (t) => {
        const container = { name: 'main', image, volumeMounts: [{ name: 'tmp', mountPath: '/tmp' }] };
        const containers = [{ ...container, securityContext: { readOnlyRootFilesystem: true } }];
        await t.pod({ containers, volumes: [{ name: 'tmp', emptyDir: {} }] });
        await t.logged(/at home/);
        await t.patch('pods', 'p', { spec: { activeDeadlineSeconds: 1 } });
        await t.logged(/quit/);
      });
    }),
  );

  it(
    'pulls an image again when its cached copy has been purged',
    onSite({}, async (site) => {
      await registry.push('purged');
      const image = `${registry.host}/purged:1`;
      await site.wait(await site.create(heldPod(image, 'IfNotPresent')), isSubmitted);
      const [entry] = readdirSync(cacheOf(site, 'entries'));
      rmSync(cacheOf(site, 'entries', entry, 'image'), { recursive: true });
      expect((await site.run(podFrom(image, 'IfNotPresent'))).log).to.equal('purged in /etc\n');
    }),
  );

  it(
    'pulls an image again that was purged while its job was queued, and keeps the job',
    onSite({}, async (site) => {
      await registry.push('queued');
      const pod = await site.create(heldPod(`${registry.host}/queued:1`, 'IfNotPresent'));
      const id = idOf(await site.wait(pod, isSubmitted));
      rmSync(cacheOf(site, 'entries'), { recursive: true });
      await site.slurm.run('scontrol', ['release', id]);
      const report = await site.wait(pod, isDone);
      expect([idOf(report), mainOf(report).terminated.exitCode]).to.eql([id, 0]);
    }),
  );

  it(
    'takes a SIF file from a registry as it is',
    onSite({}, async (site) => {
      await registry.pushSif('sif', readFileSync((await testImages()).entrypoint.sif));
      expect((await site.run(podFrom(`oras://${registry.host}/sif:1`))).log).to.equal('from-entrypoint from-cmd\n');
    }),
  );

  it(
    'serves a private image only to pods whose credential the registry accepts',
    onSite({}, async (site) => {
      const { digest } = await registry.push('private');
      const image = `${registry.privateHost}/private:1`;
      const [good, bad] = [LOGIN.password, 'guess'].map((password) => ({
        registry: registry.privateHost,
        username: LOGIN.username,
        password,
      }));
      await site.wait(await site.create(heldPod(image, 'IfNotPresent', { pullCredentials: [bad, good] })), isSubmitted);
      await site.wait(await site.create(heldPod(image, 'Never', { pullCredentials: [good] })), isSubmitted);

      await site.wait(await site.create(heldPod(image, 'Never')), waitsFor('ErrImageNeverPull'));
      const strangers = [
        heldPod(image, 'IfNotPresent'),
        heldPod(`${image}@${digest}`, 'IfNotPresent', { pullCredentials: [bad] }),
      ];
      for (const pod of strangers) await site.create(pod);
      for (const pod of strangers)
        expect(mainOf(await site.wait(pod, waitsFor('ImagePullBackOff'))).waiting.message).to.include('denied (401)');

      await site.provider.updatePod(strangers[0], { volumes: [], containers: [], pullCredentials: [good] }, site.ctx());
      await site.wait(strangers[0], isSubmitted);
    }),
  );

  it('shows ErrImagePull and ImagePullBackOff on the pod, and starts it once the Secret is right', async () =>
    inNamespace(await sharedSandbox(), undefined, async (t) => {
      await registry.push('late');
      const config = (password) => ({
        '.dockerconfigjson': JSON.stringify({ auths: { [registry.privateHost]: { ...LOGIN, password } } }),
      });
      await t.create('secrets', 'login', { type: 'kubernetes.io/dockerconfigjson', stringData: config('wrong') });
      await t.pod({
        imagePullSecrets: [{ name: 'login' }],
        containers: [{ name: 'main', image: `${registry.privateHost}/late:1` }],
      });
      expect(main(await t.wait(waitingFor('ImagePullBackOff'))).state.waiting.message).to.include('imagePullSecrets');
      expect((await t.event('Failed')).message).to.include('Failed to pull image');
      await t.patch('secrets', 'login', { stringData: config(LOGIN.password) });
      expect((await t.outcome()).logs.main).to.equal('late in /etc\n');
    }));

  it(
    'names the cause of each failure',
    onSite({ images: { maxSize: '100Ki' } }, async (site) => {
      await registry.push('large');
      writeFileSync(join(site.shared, 'text.sif'), 'no image');
      const causes = {
        [`${registry.host}/absent:1`]: 'not found (404)',
        [`${registry.host}/large:1`]: "more than the image cache's limit",
        [join(site.shared, 'absent.sif')]: 'no such file',
        [join(site.shared, 'text.sif')]: 'not a SIF',
        'Not An Image': 'neither an absolute path nor a reference',
      };
      for (const [image, cause] of Object.entries(causes)) {
        const { waiting } = mainOf(await site.wait(await site.create(heldPod(image)), hasFailedPull));
        expect(waiting.message).to.include(cause);
        expect(waiting.reason).to.match(
          image.includes(' ') ? /^InvalidImageName$/ : /^(ErrImagePull|ImagePullBackOff)$/,
        );
      }
      expect(site.calls('sbatch')).to.eql([]);
    }),
  );

  it(
    'keeps nothing of a layer that does not match its digest',
    onSite({}, async (site) => {
      await registry.push('corrupt');
      registry.meddlers.set('corrupt', (res) => res.end('{}'));
      const report = await site.wait(
        await site.create(heldPod(`${registry.host}/corrupt:1`)),
        waitsFor('ImagePullBackOff'),
      );
      expect(mainOf(report).waiting.message).to.include('does not match its digest');
      expect([...cachedIds(site), ...readdirSync(cacheOf(site, 'work'))]).to.eql([]);
    }),
  );

  it(
    'shows a slow pull, drops it with its last pod, and takes it up again after a restart',
    onSite({}, async (site) => {
      await registry.push('slow');
      const stalled = new Set();
      registry.meddlers.set(
        'slow',
        (res) => new Promise((resolve) => stalled.add(res.on('close', () => resolve(stalled.delete(res))))),
      );
      const pulling = async () => {
        const pod = await site.create(podFrom(`${registry.host}/slow:1`));
        await until('the download', () => stalled.size === 1);
        expect(mainOf(await site.report(pod)).waiting.message).to.include('Pulling image');
        return pod;
      };
      await site.delete(await pulling());
      await until('the download to be dropped', () => stalled.size === 0);
      const pod = await pulling();
      await site.provider.close();
      registry.meddlers.delete('slow');
      site.start();
      await site.wait(pod, isDone);
      expect(await site.log(pod)).to.equal('slow in /etc\n');
    }),
  );

  it(
    'evicts the image unused for longest, and never one that a pod holds',
    onSite({}, async (site) => {
      const pull = async (name) => {
        await registry.push(name);
        const pod = await site.create(heldPod(`${registry.host}/${name}:1`, 'IfNotPresent'));
        await site.wait(pod, isSubmitted);
        return pod;
      };
      await pull('held');
      const [entry] = readdirSync(cacheOf(site, 'entries'));
      site.options.images.maxSize = Math.round(
        3.5 * JSON.parse(readFileSync(cacheOf(site, 'entries', entry, 'image.json'))).bytes,
      );
      await site.provider.close();
      site.start();
      for (const name of ['first', 'second', 'first', 'third']) await site.delete(await pull(name));
      expect(cachedIds(site).map((id) => /\/(\w+)@/.exec(id)[1])).to.have.members(['held', 'first', 'third']);
    }),
  );

  it(
    'reads a cache of format 1, and refuses a newer one',
    onSite({ images: { format: 'directory', architecture: 'amd64' } }, async (site) => {
      cpSync(new URL('fixtures/image-cache-1', import.meta.url), cacheOf(site), { recursive: true });
      const [entry] = readdirSync(cacheOf(site, 'entries'));
      cpSync((await testImages()).busybox.directory, cacheOf(site, 'entries', entry, 'image'), {
        recursive: true,
        verbatimSymlinks: true,
      });
      expect((await site.run(podFrom('localhost/kept:1', 'Never'))).log).to.equal('kept in /etc\n');

      writeFileSync(cacheOf(site, 'format.json'), '{"version":2}');
      const report = await site.wait(await site.create(heldPod('localhost/kept:1', 'Never')), hasFailedPull);
      expect(mainOf(report).waiting.message).to.match(/has format 2.*upgrade podferry/);
    }),
  );

  it(
    'runs an image that was built from a definition file by its own script and environment',
    onSite({}, async (site) => {
      const [apptainer, { busybox }, work] = [await findTool('apptainer'), await testImages(), tempDir()];
      const sections = '%environment\nexport OWN=image\n%runscript\necho "script $OWN"\n';
      const definition = `Bootstrap: docker-archive\nFrom: ${busybox.archive}\n${sections}`;
      writeFileSync(join(work, 'image.def'), definition);
      const build = (...args) =>
        execFileSync(apptainer, ['--silent', 'build', '--disable-cache', ...args], {
          cwd: work,
          env: envForApptainer(apptainer),
          stdio: 'pipe',
        });
      build('image.sif', 'image.def');
      expect(await inspect(join(work, 'image.sif'))).to.deep.include({
        native: true,
        entrypoint: ['/.singularity.d/runscript'],
      });
      build('--sandbox', join(site.shared, 'own'), 'image.def');
      const { log } = await site.run(podFrom('own', 'Always', { annotations: { 'image-root': `${site.shared}/` } }));
      expect(log).to.equal('script image\n');
    }),
  );

  it(
    'keeps image paths under the allowed folders, with links resolved',
    onSite({}, async (site) => {
      const { sif } = (await testImages()).busybox;
      symlinkSync(sif, join(site.shared, 'link.sif'));
      for (const image of [sif, join(site.shared, 'link.sif'), `${site.shared}/../x.sif`]) {
        expect((await site.run(podFrom(image))).failure).to.include({ reason: 'PathNotAllowed' });
      }
    }),
  );
});
