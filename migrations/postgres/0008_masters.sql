-- JSON: what a replica tells the others of its master.
ALTER TABLE replicas ADD COLUMN profile TEXT;

-- A job's master is in its load: '*' for a call to several, and absent in what the first release wrote.
CREATE INDEX jobs_by_master ON jobs (coalesce(load ->> 'master', ''), jid);
