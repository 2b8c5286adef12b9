"""`python -m zqba`"""

from zqba.cli import app

app(prog_name="zqba")
