import { expect } from 'chai';
import { apiReport, REPORT_FILE, undocumentedIn } from './api-report.js';
import { readRepo } from './paths.js';

describe('the public API', () => {
  let report;
  before(() => {
    report = apiReport();
  });

  it(`is what ${REPORT_FILE} records`, () => {
    expect(report, 'if the change is meant, run "npm run refresh" and note it in the changelog').to.equal(
      readRepo(REPORT_FILE),
    );
  });

  it('has a doc comment on every export', () => {
    expect(undocumentedIn(report)).to.deep.equal([]);
  });
});
