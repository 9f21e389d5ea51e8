import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import { RemoteProvider, serveProvider } from 'podferry';
import { Workspace } from '#lib/testing/host/workspace.js';
import { until } from '../support/index.js';
import { closer, context, failureOf, providerWith, startHttp } from './link.js';

describe('tokens from an OIDC issuer', () => {
  const later = closer();
  const list = (provider) => provider.listPods(context());

  /** An issuer whose refresh tokens work once, and an executor that takes only the latest access token. */
  async function site({ lifetime = 3600, encode = JSON.stringify } = {}) {
    const workspace = later(await Workspace.open('oidc'));
    const state = { grants: [], valid: 'refresh-0', workspace, revoke: () => workspace.write('access', 'revoked') };
    const executor = later(await serveProvider(providerWith(), { tokenFile: await state.revoke() }));
    const issuer = later(
      await startHttp(async (request, response, body) => {
        const form = Object.fromEntries(new URLSearchParams(body));
        if (state.isDown) return response.writeHead(503).end();
        if (form.refresh_token && form.refresh_token !== state.valid) {
          return response
            .writeHead(400)
            .end(JSON.stringify({ error: 'invalid_grant', error_description: `bad ${form.refresh_token}` }));
        }
        const count = state.grants.push({ ...form, login: request.headers.authorization });
        await workspace.write('access', `access-${count}`);
        state.valid = `refresh-${count}`;
        response.end(
          encode({
            access_token: `access-${count}`,
            expires_in: lifetime,
            refresh_token: state.valid,
          }),
        );
      }),
    );
    state.connect = (oidc) =>
      later(new RemoteProvider({ url: executor.url, oidc: { tokenUrl: issuer.url, clientId: 'node', ...oidc } }));
    return state;
  }

  it('shares one client-credentials grant between calls, and gets another after a 401', async () => {
    const { connect, grants, revoke } = await site();
    const provider = connect({ clientSecret: 's:1', audience: 'site', scope: 'jobs' });
    await Promise.all([list(provider), list(provider), list(provider)]);
    const login = `Basic ${btoa('node:s%3A1')}`;
    expect(grants).to.deep.equal([
      { grant_type: 'client_credentials', client_id: 'node', audience: 'site', scope: 'jobs', login },
    ]);
    await revoke();
    await list(provider);
    expect(grants).to.have.length(2);
  });

  it('keeps each rotated refresh token, across a restart too', async () => {
    const { connect, grants, workspace } = await site({
      lifetime: 0.3,
      encode: (reply) => String(new URLSearchParams(reply)),
    });
    const oidc = { refreshToken: 'refresh-0', refreshTokenFile: join(workspace.dir, 'refresh') };
    const first = connect(oidc);
    await until('three grants', async () => (await list(first).catch(() => undefined), grants.length >= 3));
    await first.close();
    expect(readFileSync(oidc.refreshTokenFile, 'utf8')).to.equal(`refresh-${grants.length}`);
    expect(statSync(oidc.refreshTokenFile).mode & 0o777).to.equal(0o600);
    const [second, before] = [connect(oidc), grants.length];
    await until('a call after the restart', () => list(second).catch(() => undefined));
    expect(grants.length).to.be.above(before);
    expect(grants.map((grant) => grant.refresh_token)).to.deep.equal(grants.map((_, index) => `refresh-${index}`));
  });

  it('goes on with a refresh token that it cannot store', async () => {
    const { connect, grants, revoke, workspace } = await site();
    const provider = connect({ refreshToken: 'refresh-0', refreshTokenFile: join(workspace.dir, 'absent', 'refresh') });
    await list(provider);
    await revoke();
    await list(provider);
    expect(grants.map((grant) => grant.refresh_token)).to.deep.equal(['refresh-0', 'refresh-1']);
  });

  it('says why a grant failed without quoting the token, and recovers', async () => {
    const state = await site();
    const provider = state.connect({ refreshTokenFile: await state.workspace.write('refresh', 'hunter2') });
    expect((await failureOf(list(provider))).message)
      .to.match(/invalid_grant.*put a new refresh token/)
      .and.not.include('hunter2');
    state.isDown = true;
    await state.workspace.write('refresh', 'refresh-0\n');
    await until('the outage to show', async () => /503/.test((await failureOf(list(provider))).message));
    state.isDown = false;
    await until('a call to succeed', () => list(provider).catch(() => undefined));
  });
});
